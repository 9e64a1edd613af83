"""The methods: each has `Settings` that fit a `Prior`."""
