from claims_spark.cli import main

main()
