"""A leader and its followers: who hears whom, where they start, and when they may act."""

import numbers
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, choice, located, shorten, whole_number
from feasym.symbolic.expressions import expression
from feasym.symbolic.parsing import Scope
from feasym.symbolic.plant import Plant
from feasym.symbolic.printing import to_value
from feasym.symbolic.variables import as_symbol

MAX_FOLLOWERS = 100_000
_LARGEST_WRITTEN_MATRIX = 12
_DEFAULTS = {"neighbour_weight": 1.0, "period": None, "rest": 0.0, "deadline": None, "tolerance": 0.1}

Number = Any  # a float, or the text of an expression that only a plant can evaluate


@dataclass(frozen=True)
class Trigger:
    """An event fires when ‖δ(last event) - δ‖ > max(relative ‖δ‖ + amplitude exp(-decay t), floor).

    Left out, `floor` is a thousandth of the network's tolerance, which keeps events from piling up as δ → 0.
    """

    relative: Number = 0.0
    amplitude: Number = 0.0
    decay: Number = 0.0
    floor: Number = None


@dataclass(frozen=True, init=False, repr=False)
class Network:
    """Agents that all have one plant. The leader has no input; follower i acts on its local error

        δ_i = Σ_j a_ij (x_i - x_j) + b_i (x_i - x_0).

    adjacency: a_ij > 0 means that i hears j. An array, a sparse matrix, or a NetworkX graph, whose nodes are the
        followers in the graph's own order and whose edge j → i means that i hears j.
    edges: in place of `adjacency`, rows (from, to) or (from, to, weight), with followers numbered from 1.
    pinning: b_i > 0 means that i hears the leader.
    leader, followers: the starting states.
    weights: for some parameters of the cost, one value a follower.
    neighbour_weight: how much each heard neighbour's input cost counts.
    period, rest: the inputs are zero for the last fraction `rest` of each period.
    trigger: the keys of a `Trigger`. With none, every step is an event.
    deadline, tolerance: by when every follower must be how close to the leader, for good.
    """

    edges: tuple[tuple[int, int, Number], ...]
    pinning: tuple[Number, ...]
    leader: tuple[Number, ...]
    followers: tuple[tuple[Number, ...], ...]
    duration: Number
    weights: tuple[tuple[str, tuple[Number, ...]], ...]
    neighbour_weight: Number
    period: Number
    rest: Number
    trigger: Trigger | None
    deadline: Number
    tolerance: Number

    def __init__(
        self,
        adjacency: Any = None,
        pinning: Any = None,
        leader: Any = None,
        followers: Any = None,
        duration: Any = None,
        *,
        edges: Any = None,
        weights: Mapping[Any, Any] | None = None,
        neighbour_weight: Any = 1.0,
        period: Any = None,
        rest: Any = 0.0,
        trigger: Trigger | Mapping[str, Any] | None = None,
        deadline: Any = None,
        tolerance: Any = 0.1,
    ) -> None:
        def read(key: str, convert: Any, given: Any, *more: Any) -> None:
            with located(f"[network] {key}"):
                self.__dict__[key] = convert(given, *more)

        read("followers", _starts, followers)
        read("leader", _row, leader)
        read("pinning", _each, pinning, self.size)
        if (adjacency is None) == (edges is None):
            raise ModelError("[network] adjacency: give either it or edges, to say which followers hear which.")
        with located("[network] adjacency" if edges is None else "[network] edges"):
            self.__dict__["edges"] = _edges(_listed(adjacency, self.size) if edges is None else edges, self.size)
        read("weights", _weights, weights or {}, self.size)
        read("trigger", _trigger, trigger)
        read("duration", _number, duration)
        for key, given in zip(_DEFAULTS, (neighbour_weight, period, rest, deadline, tolerance), strict=True):
            read(key, lambda value, default: default if value is None else _number(value), given, _DEFAULTS[key])

    @property
    def size(self) -> int:
        """The number of followers."""
        return len(self.followers)

    def replace(self, **changes: Any) -> "Network":
        """A copy with other arguments."""
        arguments = vars(self) | {"weights": dict(self.weights)} | ({"edges": None} if "adjacency" in changes else {})
        return Network(**arguments | changes)

    def table(self) -> dict[str, Any]:
        """The keys that differ from their defaults, as a model file holds them."""
        graph: dict[str, Any] = {"edges": [edge[:2] if edge[2] == 1 else edge for edge in self.edges]}
        if self.size <= _LARGEST_WRITTEN_MATRIX or 4 * len(self.edges) > self.size**2:
            graph = {"adjacency": [[0] * self.size for _ in self.followers]}
            for speaker, listener, weight in self.edges:
                graph["adjacency"][listener - 1][speaker - 1] = weight
        table = graph | {key: getattr(self, key) for key in ("pinning", "leader", "followers", "duration")}
        table |= {key: getattr(self, key) for key, default in _DEFAULTS.items() if getattr(self, key) != default}
        if self.trigger is not None:
            table["trigger"] = {key: v for key, v in vars(self.trigger).items() if v != getattr(Trigger, key)}
        return _plain(table | ({"weights": dict(self.weights)} if self.weights else {}))

    def __repr__(self) -> str:
        return f"Network({self.size} followers, {len(self.edges)} edges, duration={self.duration!r})"


@lru_cache(maxsize=16)
def bound(network: Network, plant: Plant) -> Network:
    """A copy in which the expressions of parameters are numbers, checked against the plant."""

    def evaluated(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(evaluated, value))
        return plant.number(value) if isinstance(value, str) else value

    values: dict[str, Any] = {}
    for key, value in vars(network).items():
        with located(f"[network] {key}"):
            if isinstance(value, Trigger):
                values[key] = Trigger(*evaluated(tuple(vars(value).values())))
            elif key == "weights":
                values[key] = {plant.scope.find(name): evaluated(row) for name, row in value}
                _check_weights(values[key], plant)
            else:
                values[key] = evaluated(value)
    network = Network(**values)
    _check_ranges(network)
    _check_plant(network, plant)
    _check_paths(network)
    return network


def parameter_values(plant: Plant, free: Iterable[sp.Symbol]) -> dict[sp.Symbol, sp.Expr]:
    """The other parameters in terms of the `free` ones."""
    values: dict[sp.Symbol, sp.Expr] = {}
    for symbol, given in plant.parameters.items():
        if symbol not in free:
            values[symbol] = given.xreplace(values)
    return values


def _check_weights(weights: Mapping[sp.Symbol, Any], plant: Plant) -> None:
    values = parameter_values(plant, weights)
    moving = symbols_in(*(plant.expand(rate).xreplace(values) for rate in plant.dynamics.values()))
    for symbol in weights:
        if symbol not in plant.p or symbol in moving:
            raise ModelError(f"{symbol} must be a parameter that [dynamics] does not use; give the cost its own.")


def _check_ranges(network: Network) -> None:
    least = {
        "adjacency": min((weight for *_, weight in network.edges), default=0.0),
        "pinning": min(network.pinning),
        **{key: getattr(network, key) for key in ("duration", *_DEFAULTS)},
        **{f"trigger {key}": value for key, value in vars(network.trigger or Trigger()).items()},
    }
    for key, value in least.items():
        positive = key in ("duration", "period", "tolerance")
        if value is not None and (value < 0 or (positive and value == 0)):
            raise ModelError(
                f"[network] {key}: got {value:g}, but it must be {'above 0' if positive else '0 or more'}."
            )
    if network.rest >= 1:
        raise ModelError(f"[network] rest: got {network.rest:g}, which leaves no time to act; give a fraction below 1.")
    if network.rest and network.period is None:
        raise ModelError("[network] rest: it is a fraction of a period; add one, such as period = 3.5.")
    if (network.deadline or 0) > network.duration:
        raise ModelError(f"[network] deadline: the run ends before {network.deadline:g}; give a longer duration.")


def _check_plant(network: Network, plant: Plant) -> None:
    if plant.kind == "discrete":
        raise ModelError('[time] kind: a network runs in continuous time; use "continuous" or "caputo".')
    for key, state in (("leader", network.leader), *(("followers", start) for start in network.followers)):
        if len(state) != len(plant.states):
            names = shorten(", ".join(map(str, plant.x)))
            raise ModelError(f"[network] {key}: got {len(state)} values a state, but it needs {len(plant.x)}: {names}.")


def _check_paths(network: Network) -> None:
    listeners: dict[int, list[int]] = {0: [i for i, weight in enumerate(network.pinning, 1) if weight]}
    for speaker, listener, _ in network.edges:
        listeners.setdefault(speaker, []).append(listener)
    reached = [0]
    for agent in reached:
        reached += listeners.pop(agent, [])
    if lost := sorted(set(range(network.size + 1)) - set(reached)):
        who = f"follower{'s' * (len(lost) > 1)} {shorten(', '.join(map(str, lost)))}"
        raise ModelError(f"[network]: no path leads from the leader to {who}; add an edge or a pinning weight.")


def _number(value: Any) -> Number:
    if value is None:
        raise ModelError("this is missing; add it.")
    if isinstance(value, sp.Basic):
        value = to_value(expression(value, Scope.of(symbols_in(value))))
    if isinstance(value, str):
        return value
    if not isinstance(value, float | int | numbers.Real) or not abs(value) <= sys.float_info.max:  # type: ignore[operator]
        raise ModelError(f"got {shorten(value)}, but it must be a finite number or an expression of parameters.")
    return float(value)


def _items(given: Any) -> list[Any]:
    """The entries along the first axis. A lone number is a list of one."""
    if isinstance(given, Mapping | set):
        raise ModelError(f"got {shorten(given)}, but it must be a list.")
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _row(given: Any) -> tuple[Number, ...]:
    return tuple(map(_number, given if isinstance(given, sp.MatrixBase) else _items(given)))


def _each(given: Any, size: int) -> tuple[Number, ...]:
    if len(row := _row(given)) != size:
        raise ModelError(f"got {len(row)} values, but there are {size} followers; give one each.")
    return row


def _starts(given: Any) -> tuple[tuple[Number, ...], ...]:
    if not 1 <= len(rows := _items(given)) <= MAX_FOLLOWERS:
        raise ModelError(f"got {len(rows):,} starting states; give from 1 to {MAX_FOLLOWERS:,}, one a follower.")
    return tuple(map(_row, rows))


def _listed(adjacency: Any, size: int) -> Iterable[tuple[int, int, Any]]:
    """The edges (from, to, weight) of a matrix or a NetworkX graph."""
    wrong = f", but there are {size} followers; give it {size} rows of {size}."
    if hasattr(adjacency, "is_directed"):
        if len(adjacency) != size:
            raise ModelError(f"the graph has {len(adjacency)} nodes, but there are {size} followers; give one each.")
        number = {node: index for index, node in enumerate(adjacency, 1)}
        return [(number[j], number[i], a) for j, i, a in adjacency.to_directed().edges(data="weight", default=1)]
    if getattr(adjacency, "shape", (size, size)) != (size, size):
        raise ModelError(f"it has the shape {adjacency.shape}{wrong}")
    if hasattr(adjacency, "tocoo"):
        entries = adjacency.tocoo(copy=True)
        entries.sum_duplicates()
        return zip((entries.col + 1).tolist(), (entries.row + 1).tolist(), entries.data.tolist(), strict=True)
    rows = [_items(row) for row in _items(np.asarray(adjacency) if hasattr(adjacency, "to_numpy") else adjacency)]
    if len(rows) != size or any(len(row) != size for row in rows):
        lengths = " or ".join(map(str, sorted({len(row) for row in rows} or {0})))
        raise ModelError(f"it has {len(rows)} rows of {shorten(lengths)}{wrong}")
    return [(j, i, a) for i, row in enumerate(rows, 1) for j, a in enumerate(row, 1) if a != 0]


def _edges(given: Any, size: int) -> tuple[tuple[int, int, Number], ...]:
    """In the order of the listeners, and then of the speakers."""
    found: dict[tuple[int, int], Number] = {}
    for edge in map(_items, _items(given)):
        if len(edge) not in (2, 3):
            raise ModelError(f"got {shorten(edge)}, but an edge is [from, to] or [from, to, weight].")
        speaker, listener = (whole_number(end, 1, size) for end in edge[:2])
        if (weight := _number(edge[2]) if len(edge) == 3 else 1.0) == 0:
            continue
        if speaker == listener:
            raise ModelError(f"follower {speaker} hears itself; remove that edge, which lies on the diagonal.")
        if (listener, speaker) in found:
            raise ModelError(f"the edge from {speaker} to {listener} is given twice; keep one.")
        found[listener, speaker] = weight
    return tuple((speaker, listener, found[listener, speaker]) for listener, speaker in sorted(found))


def _weights(given: Any, size: int) -> tuple[tuple[str, tuple[Number, ...]], ...]:
    if not isinstance(given, Mapping):
        raise ModelError("it must map parameters of the cost to one value a follower, such as {q: [1, 2, 1]}.")
    return tuple(sorted((as_symbol(key).name, _each(row, size)) for key, row in given.items()))


def _trigger(given: Any) -> Trigger | None:
    if given is None:
        return None
    keys = vars(given) if isinstance(given, Trigger) else given
    if not isinstance(keys, Mapping):
        raise ModelError(f"got {shorten(repr(given))}, but it must be a table such as {{ relative = 0.05 }}.")
    known = [field.name for field in fields(Trigger)]
    return Trigger(**{choice(key, known): _number(value) for key, value in keys.items() if value is not None})


def _plain(value: Any) -> Any:
    """Lists for tuples, and whole numbers without a point."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
