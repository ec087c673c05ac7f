"""The report's wording of a target, its population and the unit of its rows."""

from collections.abc import Sequence

from claims_spark.config.population import PopulationConfig
from claims_spark.config.targets import Target
from claims_spark.prediction.models.fitted_model import ModelMetadata
from claims_spark.report.formatting import format_list, format_name
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.systems import registry
from claims_spark.terminology.systems.registry import is_well_formed_code, remove_dots

_MAX_HEADING_CODES = 3
_SEXES = {"F": "female", "M": "male"}


def _find_description(user_code: str, systems: Sequence[str], descriptions: Descriptions) -> str | None:
    named_system, code = registry.split_system_prefix(user_code)
    candidates = [named_system] if named_system else [system for system in systems if is_well_formed_code(system, code)]
    return next(filter(None, (descriptions.get_description(system, remove_dots(code)) for system in candidates)), None)


def describe_target(target: Target, systems: Sequence[str], descriptions: Descriptions) -> str:
    """Return the user's name for `target` or, if it is named after its codes, their descriptions."""
    if target.name != "+".join(target.codes):
        return format_name(target.name)
    candidates = (_find_description(code, systems, descriptions) for code in target.codes)
    matches = list(dict.fromkeys(filter(None, candidates)))
    if not matches:
        return target.name
    heading = "; ".join(matches[:_MAX_HEADING_CODES]) + ("; and others" if len(matches) > _MAX_HEADING_CODES else "")
    return f"{heading} ({', '.join(target.codes)})"


def _describe_event(metadata: ModelMetadata) -> str:
    target, rule = metadata.target, metadata.case_rule
    setting_clause = f" in the {format_list(target.setting, 'or')} setting" if target.setting else ""
    if target.unplanned:
        setting_clause = " in an unplanned stay"
    if target.death:
        return "death"
    if target.is_amount:
        cap_clause = f", up to {target.cap:,.12g} for each member," if target.cap else ""
        return f"the total cost of care{setting_clause}{cap_clause}"
    if target.cost_above is not None:
        return f"a cost above {target.cost_above:,.12g}{setting_clause}"
    if not target.codes:
        return "an unplanned admission" if target.unplanned else f"any claim{setting_clause}"
    first = "first " if metadata.forecast and target.is_onset else ""
    repeated = f", on at least {rule.min_days} days" if rule.min_days > 1 else ""
    apart = f" that are {rule.days_apart} days apart" if repeated and rule.days_apart > 1 else ""
    return f"a {first}record of {format_list(target.codes, 'or')}{setting_clause}{repeated}{apart}"


def describe_outcome(metadata: ModelMetadata) -> str:
    """Return the outcome and its longest horizon, such as `a first record of 585 in the next 365 days`."""
    event, forecast = _describe_event(metadata), metadata.forecast
    if not forecast:
        return f"{event} anywhere in the claims"
    if forecast.index_event:
        gap = f"a gap of {forecast.gap_days} days from " if forecast.gap_days else ""
        return f"{event} in the {forecast.max_horizon_days} days after {gap}each {forecast.index_event.description}"
    if forecast.gap_days:
        return f"{event} in the {forecast.max_horizon_days} days that begin after a gap of {forecast.gap_days} days"
    return f"{event} in the next {forecast.max_horizon_days} days"


def describe_population(population: PopulationConfig) -> str:
    """Return the criteria as a clause that follows `patients who`, or an empty string if there are none."""
    low, high = population.min_age, population.max_age
    criteria = []
    if low and high is not None:
        criteria.append(f"are aged {low} to {high}")
    elif low or high is not None:
        criteria.append(f"are aged {low} or over" if low else f"are aged {high} or under")
    if population.sex:
        criteria.append(f"are {_SEXES[population.sex]}")
    if population.codes:
        criteria.append(f"have a record of {format_list(population.codes, 'or')}")
    criteria += [f"have {name} = {format_list(values, 'or')}" for name, values in population.attributes.items()]
    return format_list(criteria)


def describe_unit(metadata: ModelMetadata, has_several_dates: bool) -> str:
    """Return the plural noun for the rows of a cohort, of which a patient may have several."""
    if metadata.forecast and (event := metadata.forecast.index_event):
        return "discharges" if event.is_discharge else "encounters" if event.setting else "patients"
    return "member-dates" if has_several_dates else "patients"
