"""A leader and its followers: who hears whom, where they start, and when they may act."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sympy as sp

from feasym.symbolic import network_keys as keys
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, located, shorten
from feasym.symbolic.network_keys import Number, Trigger
from feasym.symbolic.plant import Plant

_LARGEST_WRITTEN_MATRIX = 12
_DEFAULTS = {"neighbour_weight": 1.0, "period": None, "rest": 0.0, "deadline": None, "tolerance": 0.1}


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

        read("followers", keys.read_starts, followers)
        read("leader", keys.read_row, leader)
        read("pinning", keys.read_each, pinning, self.size)
        if (adjacency is None) == (edges is None):
            raise ModelError("[network] adjacency: give either it or edges, to say which followers hear which.")
        with located("[network] adjacency" if edges is None else "[network] edges"):
            listed = keys.edges_of(adjacency, self.size) if edges is None else edges
            self.__dict__["edges"] = keys.read_edges(listed, self.size)
        read("weights", keys.read_weights, weights or {}, self.size)
        read("trigger", keys.read_trigger, trigger)
        read("duration", keys.read_number, duration)
        for key, given in zip(_DEFAULTS, (neighbour_weight, period, rest, deadline, tolerance), strict=True):
            read(key, lambda value, usual: usual if value is None else keys.read_number(value), given, _DEFAULTS[key])

    @property
    def size(self) -> int:
        """The number of followers."""
        return len(self.followers)

    def replace(self, **changes: Any) -> Network:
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


def _plain(value: Any) -> Any:
    """Lists for tuples, and whole numbers without a point."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
