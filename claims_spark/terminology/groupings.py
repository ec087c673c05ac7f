"""Clinical groupings of codes: each system's built-in one, or the user's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from claims_spark.terminology.code_table import CodeTable
from claims_spark.terminology.drugs.directory import BUILT_IN_DIRECTORY, DrugDirectory
from claims_spark.terminology.systems.concepts import INGREDIENT
from claims_spark.terminology.systems.registry import get_code_system


class Grouping:
    """A map from codes to group names, which start with the group's number: `158 Chronic kidney disease`.

    `custom_tables`, keyed by system, replace the built-in tables. `secondary_groups` has their codes' other groups.
    `drugs` has the ingredients of NDCs. An ingredient's main group is its first class.
    """

    def __init__(
        self,
        custom_tables: Mapping[str, Mapping[str, str]] | None = None,
        secondary_groups: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
        drugs: DrugDirectory = BUILT_IN_DIRECTORY,
    ) -> None:
        self.drugs = drugs
        self._custom_tables = {system: CodeTable(table) for system, table in (custom_tables or {}).items()}
        self._secondary_groups = secondary_groups or {}

    def is_custom(self, system: str) -> bool:
        return system in self._custom_tables

    def get_table(self, system: str) -> Mapping[str, str]:
        """Return the main group of each code in the table for `system`."""
        return self._custom_tables[system].values if system in self._custom_tables else get_code_system(system).groups

    def _get_representatives(self, name: str, code: str) -> dict[str, float]:
        """Return the weighted table codes that represent `code`. A custom table may be partial, so siblings do not."""
        system = get_code_system(name)
        if name not in self._custom_tables:
            return system.get_representative_weights(system.group_table, code)
        table = self._custom_tables[name]
        for candidate in (code, system.get_fallback_code(code)):
            for length in range(len(candidate), len(system.get_category(candidate)) - 1, -1):
                if candidate[:length] in table.values:
                    return {candidate[:length]: 1.0}
            if system.category_length and table.find_by_prefix(candidate):
                return system.get_representative_weights(table, code)
        return {}

    def get_main_group(self, system: str, code: str) -> str | None:
        """Return the main group of `code`. A parent takes its default child's group, or else its children's majority.

        A tie goes to the last child, which is usually the unspecified one.
        """
        if system == INGREDIENT and not self.is_custom(system):
            return next(iter(self.drugs.get_classes(code)), None)
        votes: dict[str, float] = defaultdict(float)
        for table_code, weight in reversed(self._get_representatives(system, code).items()):
            votes[self.get_table(system)[table_code]] += weight
        return max(votes, key=lambda group: round(votes[group], 6), default=None)

    def _get_table_groups(self, system: str, code: str) -> set[str]:
        if system in self._custom_tables:
            return {self.get_table(system)[code], *self._secondary_groups.get(system, {}).get(code, ())}
        return {self.get_table(system)[code], *get_code_system(system).get_secondary_groups(code)}

    def get_groups(self, system: str, code: str) -> set[str]:
        """Return all groups of `code`. A parent has its main group and those of over half of its children."""
        votes: dict[str, float] = defaultdict(float)
        for table_code, weight in self._get_representatives(system, code).items():
            for group in self._get_table_groups(system, table_code):
                votes[group] += weight
        main = self.get_main_group(system, code)
        return {group for group, weight in votes.items() if group == main or round(weight, 6) > 0.5}

    def find_groups(self, system: str, name: str) -> set[str]:
        """Return the groups of `system` whose number or full name is `name`."""
        if system in self._custom_tables:
            groups = set(self.get_table(system).values()).union(*self._secondary_groups.get(system, {}).values())
        else:
            groups = get_code_system(system).group_names
        key = name.casefold()
        by_name = {group for group in groups if group.casefold() == key}
        return by_name or {group for group in groups if group.casefold().split()[0] == key}
