"""The curves and interactions through which covariates may act.

A number has its own value, its square, and Legendre polynomials of its rank, which follow any
smooth curve however skewed the number is. A factor has its levels. Each of these functions has an
order, and so has the product of two; terms are taken in rising order while there is room.
"""

from dataclasses import dataclass
from itertools import combinations, product
from typing import Annotated, Self

import numpy as np
from numpy.polynomial.legendre import legvander

from fasmtfl.core.arrays import Features, Floats, Indices
from fasmtfl.core.columns import Scaling, standardized
from fasmtfl.core.ranks import Ranking
from fasmtfl.core.stored import Key, Stored
from fasmtfl.study.data import Study

# What a basis misses of a curve looks like signal to a test, and more so in more people.
_ORDERS_PER_ROOT = 0.6  # the highest order, over the root of the number of people
_FEWEST_ORDERS, _MOST_ORDERS = 3, 40
_PEOPLE_PER_TERM = 4
_MOST_TERMS = 200
_PRODUCT_ORDER = 2  # times the orders of the two functions

_Ordered = tuple[int, list[int]]  # an order, and the positions of some of `Terms._functions`


@dataclass(frozen=True)
class Terms(Stored, kind="covariate_terms"):
    """Each term is the product of two functions of the covariates, of which the first is 1.

    The terms of order 0 and 1 come first. They are the intercept and the linear effects.
    """

    numbers: Annotated[Scaling, Key("numbers", "numbers")]
    ranking: Annotated[Ranking, Key("ranking")]  # of the scaled numbers
    degree: Annotated[int, Key("degree")]
    levels: Annotated[list[Indices], Key("levels")]  # each factor's columns
    pairs: Annotated[Indices, Key("pairs", "terms two")]
    orders: Annotated[Indices, Key("orders", "terms")]

    @classmethod
    def fit(cls, study: Study) -> Self:
        """As many terms as these people can bear. No covariate may have a gap."""
        Z, factor, n_people = study.X[:, study.covariates], study.factors(), study.n_units
        scaled = standardized(Z)
        scaled = scaled.take(np.flatnonzero((factor < 0) & (scaled.factor > 0)))
        numbers = Scaling(study.covariates[scaled.index], scaled.mean, scaled.factor)
        levels = [study.covariates[factor == k] for k in range(factor.max(initial=-1) + 1)]
        highest = int(np.clip(_ORDERS_PER_ROOT * np.sqrt(n_people), _FEWEST_ORDERS, _MOST_ORDERS))
        ranking = Ranking.fit(Z[:, scaled.index], np.arange(len(scaled)), n_people)
        n_values = [len(np.unique(column)) for column in Z.T[scaled.index]]
        variables = _variables(n_values, highest - 1, [len(own) + 1 for own in levels])
        room = min(n_people // _PEOPLE_PER_TERM, _MOST_TERMS)
        return cls(numbers, ranking, highest - 1, levels, *_choose(variables, highest, room))

    def __post_init__(self) -> None:
        if not 0 < self.degree < _MOST_ORDERS:
            raise ValueError("the covariates' curves have an impossible degree")

    def read(self, X: Features) -> Floats:
        """(rows, terms) values."""
        functions = self._functions(X)
        return functions[:, self.pairs[:, 0]] * functions[:, self.pairs[:, 1]]

    def _functions(self, X: Features) -> Floats:
        """Ones; each number's value, square and polynomials; each factor's levels."""
        values = self.numbers.of(X).read()
        ranks = self.ranking.apply(X[:, self.numbers.index].astype(np.float64))
        polynomials = legvander(2 * ranks, self.degree)[..., 1:]
        of_numbers = np.dstack([values, values**2, polynomials]).reshape(len(X), -1)
        functions = [np.ones((len(X), 1)), of_numbers]
        for own in self.levels:
            # With the reference among them, no level is special.
            functions.append(np.c_[X[:, own], 1 - X[:, own].sum(axis=1)])
        return np.hstack(functions)


def _variables(n_values: list[int], degree: int, n_levels: list[int]) -> list[list[_Ordered]]:
    """Each covariate's functions. A number with few values has only as many as tell them apart."""
    variables, start = [], 1
    for count in n_values:
        orders = [1, 2, *range(2, degree + 2)][: count - 1]
        variables.append([(order, [start + k]) for k, order in enumerate(orders)])
        start += degree + 2
    for count in n_levels:
        variables.append([(1, list(range(start, start + count)))])
        start += count
    return variables


def _choose(variables: list[list[_Ordered]], highest: int, room: int) -> tuple[Indices, Indices]:
    """The pairs of functions to multiply, and their orders."""
    terms = [(0, 0, 0)]
    for order in range(1, highest + 1):
        # Linear effects are always taken, and use no room.
        for left, right in _candidates(variables, order) if order == 1 or room else []:
            size = 0 if order == 1 else len(left) * len(right)
            if size <= room:
                room -= size
                terms += [(i, j, order) for i, j in product(left, right)]
    table = np.array(terms, dtype=np.intp)
    return table[:, :2], table[:, 2]


def _candidates(variables: list[list[_Ordered]], order: int) -> list[tuple[list[int], list[int]]]:
    """The single functions and the products of this order, those with fewest terms first."""
    found = [(own, [0]) for functions in variables for a, own in functions if a == order]
    wanted, odd = divmod(order, _PRODUCT_ORDER)
    factors = [[each for each in functions if wanted % each[0] == 0] for functions in variables]
    for first, second in combinations([] if odd else factors, 2):
        found += [
            (left, right) for (a, left), (b, right) in product(first, second) if a * b == wanted
        ]
    return sorted(found, key=lambda pair: len(pair[0]) + len(pair[1]))
