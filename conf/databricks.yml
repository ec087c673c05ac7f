# A Databricks bundle: a monthly refit and a weekly scoring. Deploy it from this folder (docs/databricks.md).
bundle:
  name: claims-spark

variables:
  node_type:
    description: The cloud's machine type.
    default: i3.xlarge
  model:
    description: A target, which scores with its recommended model, or a directory under models/ to pin one model.
    default: kidney

artifacts:
  wheel:
    type: whl
    build: python -m pip wheel --no-deps --wheel-dir dist ..
    files:
      - source: dist/*.whl

resources:
  jobs:
    refit:
      name: claims-spark refit
      # A volume has no locks, so one job must not overlap itself.
      max_concurrent_runs: 1
      schedule: {quartz_cron_expression: "0 0 2 1 * ?", timezone_id: UTC}
      job_clusters: &clusters
        - job_cluster_key: main
          new_cluster:
            spark_version: 17.3.x-cpu-ml-scala2.13
            node_type_id: ${var.node_type}
            num_workers: 4
            data_security_mode: SINGLE_USER
      tasks:
        - task_key: run
          job_cluster_key: main
          libraries: [{whl: dist/*.whl}]
          python_wheel_task:
            package_name: claims_spark
            entry_point: claims-spark
            parameters: [run, -c, "${workspace.file_path}/warehouse.yaml", --json]
    score:
      name: claims-spark score
      max_concurrent_runs: 1
      schedule: {quartz_cron_expression: "0 0 14 ? * MON", timezone_id: UTC}
      job_clusters: *clusters
      tasks:
        - task_key: score
          job_cluster_key: main
          libraries: [{whl: dist/*.whl}]
          python_wheel_task:
            package_name: claims_spark
            entry_point: claims-spark
            parameters: [score, -c, "${workspace.file_path}/warehouse.yaml", --model, "${var.model}", --json]

targets:
  production:
    default: true
