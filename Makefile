# Each target installs what it needs, given the Python of .python-version and Java 25.
PYTHON ?= python$(shell cat .python-version)
# petastorm's libraries stop at this Python and at Java 21. It is also the Python of Databricks Runtime 17.3.
OLDEST_PYTHON ?= PYENV_VERSION=3.12 python3.12
BIN := .venv/bin
DELTA := 4.5.0
DELTA_JARS := delta-spark_4.3_2.13 delta-storage delta-kernel-api delta-kernel-defaults delta-kernel-unitycatalog
WITH_JARS = $(if $(wildcard .jars/complete),CLAIMS_SPARK_JARS=$(CURDIR)/.jars)
# The XGBoost of Databricks Runtime 17.3, under which a saved model must give the same scores.
OLDEST_XGBOOST := 3.0.5
WITH_OLDEST_XGBOOST := CLAIMS_SPARK_OLDEST_XGBOOST=$(CURDIR)/.venv/oldest-xgboost
# The tests start dozens of short-lived JVMs, which would spend most of their time on loading and optimizing classes.
SPARK_CLASSES := .venv/spark-classes.jsa
WITH_FAST_JVM := JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1 -XX:SharedArchiveFile=$(CURDIR)/$(SPARK_CLASSES) -Xlog:disable"
# Two processes share the tests. Threads that spin while they wait would take the other one's core.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist worksteal

# Without cached bytecode, each of the many processes that Spark and the tests start would compile torch afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-spark test-deployment test-public test-extended test-petastorm lint docs references jars java

demo: .venv/installed | java
	$(BIN)/claims-spark demo

# JAVA_HOME names no JVM, so a quick test that starts Spark fails on every machine.
test: .venv/installed
	JAVA_HOME=/nonexistent $(PYTEST)

test-slow: .venv/oldest-xgboost
	$(WITH_OLDEST_XGBOOST) $(PYTEST) -m "slow and not (spark or deployment or public_data)"

test-spark: $(SPARK_CLASSES)
	$(WITH_FAST_JVM) $(WITH_JARS) $(PYTEST) -m "spark and not (deployment or public_data)"

test-deployment: $(SPARK_CLASSES)
	$(WITH_FAST_JVM) $(PYTEST) -m "deployment and not petastorm"

test-public: $(SPARK_CLASSES)
	$(WITH_FAST_JVM) $(PYTEST) -m public_data

# The four tiers above in one run, which shares their fixtures.
test-extended: .venv/oldest-xgboost $(SPARK_CLASSES)
	$(WITH_FAST_JVM) $(WITH_JARS) $(WITH_OLDEST_XGBOOST) $(PYTEST) -m "(slow or spark or deployment or public_data) and not (deployment and petastorm)"

test-petastorm: .venv-petastorm/installed | java
	.venv-petastorm/bin/python -W ignore -c "import gensim, petastorm"
	JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1 .venv-petastorm/bin/pytest -m petastorm tests/unit/prediction/test_shards.py tests/unit/storage \
		tests/integration/engine/test_interface.py tests/compatibility/test_gensim.py tests/compatibility/test_hashing.py \
		tests/deployment/test_cluster.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any warning, such as a broken link or anchor, fails the build.
docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . build/site
	cp build/site/README.html build/site/index.html

references: .venv/installed
	$(BIN)/python -m scripts.build_references

# Delta Lake's jars, for its tests. This one needs Maven.
jars:
	for jar in $(DELTA_JARS); do mvn -q -B dependency:copy -Dartifact=io.delta:$$jar:$(DELTA) -DoutputDirectory=.jars || exit; done
	touch .jars/complete

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || \
		{ echo 'claims-spark needs Java 17, 21 or 25: install it with `apt install default-jre` or `brew install openjdk@25`'; exit 4; }

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q --python $(BIN)/python -c constraints.txt -e ".[delta,connect,test,dev]"
	touch $@

$(SPARK_CLASSES): .venv/installed | java
	PYSPARK_PYTHON=$(CURDIR)/$(BIN)/python $(BIN)/python scripts/archive_spark_classes.py $(CURDIR)/$@

.venv/oldest-xgboost: .venv/installed
	$(BIN)/uv pip install -q --python $(BIN)/python --no-deps --target $@ xgboost==$(OLDEST_XGBOOST)
	touch $@

.venv-petastorm/installed: pyproject.toml constraints-petastorm.txt .venv/installed
	$(OLDEST_PYTHON) -m venv .venv-petastorm
	$(BIN)/uv pip install -q --python .venv-petastorm/bin/python -c constraints-petastorm.txt -e ".[petastorm]" build gensim hypothesis psutil pytest
	touch $@
