"""What every other part needs: errors, options, stored records and numerical kernels."""
