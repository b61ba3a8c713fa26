"""The equations of a flow map of series."""

from dataclasses import replace
from itertools import combinations_with_replacement, compress

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.errors import InputError
from dynamend.explanation.diffusion import diffusion_of
from dynamend.explanation.motion import Motion, motion_of, variables_read
from dynamend.explanation.products import affordable_degrees, products, symbol
from dynamend.explanation.result import Explanation, Law
from dynamend.explanation.sparse import Library, folds_of, lower_order_unless_poor, sparse_law
from dynamend.flowmap.flow_map import FlowMap
from dynamend.flowmap.models.ode.terms import Bend, Force
from dynamend.flowmap.models.stochastic.random_map import RandomMap
from dynamend.io.names import listed

_MOST_VARIABLES = 60
_FEWEST_SAMPLES = 50
_PRECISIONS = (1e-6, 1e-2)
_RADIANS = (1.5, 200)  # the range over which a sine is neither nearly straight nor a blur
_RANDOM_FLOW = "The process is random: dx = drift dt + σ dW in Itô's sense, and the diffusion is σσᵀ."
_RANDOM_MAP = (
    "The process is random. Its step is too long to tell rates from, or it has a memory, so these give the next"
    " state's mean and the covariance of its noise. x[-1] is the state a step earlier."
)


def explain_stepper(flow: FlowMap, label: str) -> Explanation:
    schema = flow.schema
    if (count := len(schema.states + schema.inputs)) > _MOST_VARIABLES:
        raise InputError(
            f"{label}: has {count} states and inputs, and equations are sought among at most {_MOST_VARIABLES}. "
            "Learn a model of fewer, or of a gridded field."
        )
    if isinstance(flow.stepper, RandomMap):
        return _explain_random(flow, flow.stepper)
    motion = motion_of(flow)
    if len(motion.states) < _FEWEST_SAMPLES:
        raise InputError(
            f"{label}: its forecasts leave the range of its data at once, so it has no law to show. "
            "Learn again with more data."
        )
    read = variables_read(flow, motion)
    laws = tuple(_law(flow, motion, state, read) for state in range(len(schema.states)))
    return Explanation(laws, len(motion.states), tuple(_notes(flow, motion, laws)))


def _explain_random(flow: FlowMap, model: RandomMap) -> Explanation:
    """Each state's drift, then the diffusion matrix less the pairs that share no noise."""
    (motion, drift, matrix, earlier), states = diffusion_of(flow, model), flow.schema.states
    names, read = list(map(symbol, states)), np.ones(len(states + flow.schema.inputs), bool)
    past = {
        f"{name}[-{lag}]": column
        for lag, rows in enumerate(earlier, 1)
        for name, column in zip(names, rows.T, strict=True)
    }
    libraries = [_library(flow, motion, 0, read, past, waves) for waves in (False, True)]

    def law(variable: str, left: str, target: Floats, error: Floats) -> Law:
        """Sines that are only guessed imitate anything, so they must make a poor equation shorter and better."""
        share = float(min(np.linalg.norm(error) / (np.linalg.norm(target) + 1e-300), 1e3))
        laws = (sparse_law(variable, left, target, each, folds_of(motion.group), share) for each in libraries)
        if (found := next(laws)).choosing_misfit > share and len((wavy := next(laws)).terms) < len(
            found.terms
        ):
            found = min(found, wavy, key=lambda each: each.choosing_misfit)
        return replace(found, uncertainty=share)

    mean, spread = ("next {}", "noise({})") if motion.discrete else ("drift({})", "diffusion({})")
    laws = [
        law(states[k], mean.format(name), *(part[:, k] for part in drift)) for k, name in enumerate(names)
    ]
    for i, j in combinations_with_replacement(range(len(states)), 2):
        left = spread.format(names[i] if i == j else f"{names[i]}, {names[j]}")
        found = law(left, left, *(part[:, i, j] for part in matrix))
        laws += [found] if i == j or found.terms else []
    notes = [_notes(flow, motion, ())[0], _RANDOM_MAP if motion.discrete else _RANDOM_FLOW]
    if model.noise.any():
        sizes = zip(names, model.noise, model.variables.relative, strict=True)
        measured = listed(f"{name} {size:.{'1%' if share else '3g'}}" for name, size, share in sizes if size)
        notes.append(f"The readings also have measurement noise, with the standard deviations: {measured}.")
    return Explanation(tuple(laws), len(motion.states), tuple(notes))


def _law(flow: FlowMap, motion: Motion, state: int, read: Bools) -> Law:
    name, target = flow.schema.states[state], motion.change[:, state]
    folds, precision, own = folds_of(motion.group), _precision(flow, motion), symbol(name)
    library = _library(flow, motion, state, read, {})
    left = f"next {own}" if motion.discrete else f"d{own}/dt"
    known = "prior" if "prior" in library.columns else ""
    law = sparse_law(name, left, target, library, folds, precision, known)
    if motion.acceleration is None:
        return law
    rates = {f"{symbol(name)}'": rate for name, rate in zip(flow.schema.states, motion.change.T, strict=True)}
    library = _library(flow, motion, state, read, rates)
    second = sparse_law(name, f"d{own}'/dt", motion.acceleration[:, state], library, folds, precision)
    return lower_order_unless_poor(law, second)


def _precision(flow: FlowMap, motion: Motion) -> float:
    """A rate that is wrong by more than this share would have made the test forecasts drift faster."""
    skill, scaled = flow.skill, motion.change / flow.extent.spread
    useful = (skill.leads > 0) & (skill.leads <= max(skill.horizon / 2, skill.leads[skill.leads > 0][0]))
    drift = np.nanmin(skill.error[useful] / skill.leads[useful]) * (flow.schema.dt if motion.discrete else 1)
    return float(np.clip(drift / (np.sqrt(np.mean(scaled**2)) + 1e-300), *_PRECISIONS))


def _library(
    flow: FlowMap, motion: Motion, state: int, read: Bools, rates: dict[str, Floats], guess: bool = True
) -> Library:
    """Polynomials; then with sines of the angles, or of whatever could be one, as further variables."""
    schema = flow.schema
    names, values = map(symbol, schema.states + schema.inputs), np.c_[motion.states, motion.inputs].T
    periods = np.r_[schema.periods, np.zeros(len(schema.inputs))]
    plain: dict[str, Floats] = {}
    angles: dict[str, Floats] = {}
    guesses: dict[str, Floats] = {}
    for name, column, period in compress(zip(names, values, periods, strict=True), read):
        if period:
            angles |= _waves(name, column, 2 * np.pi / period)
        elif np.ptp(column):
            plain[name] = column
            guesses |= _waves(name, column, 1) if _RADIANS[0] < np.ptp(column) < _RADIANS[1] else {}
    variables = plain | angles | rates or {"0": np.zeros(len(motion.times))}
    special = _special_terms(flow, motion, state, variables)
    families = [products(variables, degree) | special for degree in affordable_degrees(len(variables), 5)]
    if guess and guesses:
        wavy = variables | guesses
        families += [products(wavy, degree) | special for degree in affordable_degrees(len(wavy), 2)]
    columns = {name: column for family in families for name, column in family.items()}
    return Library(columns, [list(family) for family in families])


def _waves(name: str, values: Floats, wavenumber: float) -> dict[str, Floats]:
    angle = name if np.isclose(wavenumber, 1) else f"{wavenumber:.6g} {name}"
    return {f"sin({angle})": np.sin(wavenumber * values), f"cos({angle})": np.cos(wavenumber * values)}


def _special_terms(
    flow: FlowMap, motion: Motion, state: int, variables: dict[str, Floats]
) -> dict[str, Floats]:
    """The prior, and the forces, corners and steps that learning found: no fixed library holds their shapes."""
    law, found = getattr(flow.stepper, "law", None), {}
    names, columns = (
        flow.schema.states + flow.schema.inputs,
        np.c_[motion.states, motion.inputs, motion.times],
    )
    if getattr(law, "prior", None):
        found["prior"] = law.prior(columns)[:, state]  # type: ignore[union-attr]
    terms = getattr(law, "terms", ())
    for bend in (term for term in terms if isinstance(term, Bend)):
        ((name, values),) = _bend(bend, symbol(names[bend.column]), columns[:, bend.column]).items()
        if bend.factor is not None:
            name, values = f"{symbol(names[bend.factor])} {name}", columns[:, bend.factor] * values
        found[name] = values
    if frequencies := [term.frequency for term in terms if isinstance(term, Force)]:
        others = products(variables, affordable_degrees(len(variables), 3)[-1]) | found
        found |= _forces(np.array(frequencies), motion.times, motion.change[:, state], others)
    return found


def _bend(bend: Bend, name: str, values: Floats) -> dict[str, Floats]:
    (places, width), shape = bend._places_and_width, bend.profile(values)[:, 0]
    offsets, rounding = [name + _signed(-float(place)) for place in places.flat], f"{width * bend.scale:.3g}"
    if bend.kind == "step":
        return {f"tanh(({offsets[0]})/{rounding})": shape}
    corners = " - ".join(f"hypot({offset}, {rounding})" for offset in offsets)
    return {f"({corners})" if len(offsets) > 1 else corners: bend.scale * shape}


def _forces(
    frequencies: Floats, times: Floats, target: Floats, others: dict[str, Floats]
) -> dict[str, Floats]:
    """One cosine for each frequency, at the phase that fits the target."""
    angles = times[:, None] * frequencies
    design = np.column_stack([np.cos(angles), np.sin(angles), *others.values()])
    norms = np.linalg.norm(design, axis=0).clip(1e-300)
    fit = np.linalg.lstsq(design / norms, target)[0] / norms
    phases = -np.arctan2(fit[len(frequencies) : 2 * len(frequencies)], fit[: len(frequencies)])
    return {
        f"cos({frequency:.6g} t{_signed(round(phase, 3))})": np.cos(frequency * times + phase)
        for frequency, phase in zip(frequencies, phases, strict=True)
    }


def _signed(value: float) -> str:
    return f" {'-' if value < 0 else '+'} {abs(value):.4g}" if value else ""


def _notes(flow: FlowMap, motion: Motion, laws: tuple[Law, ...]) -> list[str]:
    schema = flow.schema
    notes = [f"The misfit is to the model, at {len(motion.states):,} states. {flow.skill.verdict()}"]
    if any("prior" in law.terms for law in laws):
        notes.append(
            "`prior` is the rate that your equation gives for that state. The rest is what it lacks."
        )
    if motion.discrete:
        notes.append(
            f"A step of {schema.dt:.4g} is too long to tell rates from, so these give the next state."
        )
    elif schema.epoch is not None:
        notes.append(f"t is in seconds since {np.datetime64(round(schema.epoch), 's')}.")
    if motion.acceleration is not None:
        notes.append("The model has hidden states, which the equations cannot use. x' stands for dx/dt.")
    return notes
