# Deployments for a Prefect work pool whose workers have lifelong-dask installed. Edit the paths and columns, then:
#   export PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE=prefect.server.concurrency.lease_storage.filesystem
#   prefect server start    # with leases in memory, a restart during a run would block all later runs
#   prefect work-pool create lifelong --type process
#   prefect --no-prompt deploy --prefect-file deploy/prefect.yaml --all
#   prefect worker start --pool lifelong
name: lifelong-dask

# The flows are part of the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  never_overlap: &never_overlap
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: hourly-update
    entrypoint: lifelong_dask.flows.update.update_flow
    work_pool:
      name: lifelong
    concurrency_limit: *never_overlap
    schedules:
      - cron: "0 * * * *"
    parameters:
      settings:
        inbox: /data/inbox
        store: /data/store
        prior: /data/prior.json
        task: store
        target: sales

  - name: weekly-report
    entrypoint: lifelong_dask.flows.run.run_flow
    work_pool:
      name: lifelong
    concurrency_limit: *never_overlap
    schedules:
      - cron: "30 5 * * 1"
    parameters:
      follow_data: true
      settings:
        source: /data/store
        out: /data/reports
