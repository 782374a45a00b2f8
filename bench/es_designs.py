"""Sixteen constrained problems with known optima: CEC 2006's g01 to g13, and three engineering designs.

The formulas and optima are those of Liang et al. (2006), "Problem definitions and evaluation criteria for the
CEC 2006 special session", and of Coello (2000) for the welded beam, the pressure vessel and the spring.
Each function returns the objective, the inequalities (met at or below 0) and the equalities.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Design(NamedTuple):
    simulate: Callable
    bounds: list
    optimum: float


def g01(x):
    value = 5 * x[:4].sum() - 5 * x[:4] @ x[:4] - x[4:].sum()
    pairs = [2 * x[i] + 2 * x[j] + x[9 + i] + x[9 + j] - 10 for i, j in [(0, 1), (0, 2), (1, 2)]]
    return value, [*pairs, *(x[9:12] - 8 * x[:3]), *(x[9:12] - 2 * x[3:9:2] - x[4:9:2])], []


def g02(x):
    squares = np.cos(x) ** 2
    value = -abs(squares @ squares - 2 * squares.prod()) / np.sqrt(np.arange(1, 21) @ x**2)
    return value, [0.75 - x.prod(), x.sum() - 150], []


def g03(x):
    return -1e5 * x.prod(), [], [x @ x - 1]


def g04(x):
    a, b, c, d, e = x
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    value = 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141
    return value, [u - 92, -u, v - 110, 90 - v, w - 25, 20 - w], []


def g05(x):
    a, b, c, d = x
    equalities = [
        1000 * (np.sin(-c - 0.25) + np.sin(-d - 0.25)) + 894.8 - a,
        1000 * (np.sin(c - 0.25) + np.sin(c - d - 0.25)) + 894.8 - b,
        1000 * (np.sin(d - 0.25) + np.sin(d - c - 0.25)) + 1294.8,
    ]
    return 3 * a + 1e-6 * a**3 + 2 * b + 2e-6 / 3 * b**3, [c - d - 0.55, d - c - 0.55], equalities


def g06(x):
    a, b = x
    return (a - 10) ** 3 + (b - 20) ** 3, [100 - (a - 5) ** 2 - (b - 5) ** 2, (a - 6) ** 2 + (b - 5) ** 2 - 82.81], []


def g07(x):
    a, b, c, d, e, f, g, h, i, j = x
    value = a**2 + b**2 + a * b - 14 * a - 16 * b + 45
    value += np.dot([1, 4, 1, 2, 5, 7, 2, 1], (x[2:] - [10, 5, 3, 1, 0, 11, 10, 7]) ** 2)
    inequalities = [
        4 * a + 5 * b - 3 * g + 9 * h - 105,
        10 * a - 8 * b - 17 * g + 2 * h,
        -8 * a + 2 * b + 5 * i - 2 * j - 12,
        3 * (a - 2) ** 2 + 4 * (b - 3) ** 2 + 2 * c**2 - 7 * d - 120,
        5 * a**2 + 8 * b + (c - 6) ** 2 - 2 * d - 40,
        a**2 + 2 * (b - 2) ** 2 - 2 * a * b + 14 * e - 6 * f,
        0.5 * (a - 8) ** 2 + 2 * (b - 4) ** 2 + 3 * e**2 - f - 30,
        -3 * a + 6 * b + 12 * (i - 8) ** 2 - 7 * j,
    ]
    return value, inequalities, []


def g08(x):
    a, b = x
    value = -(np.sin(2 * np.pi * a) ** 3) * np.sin(2 * np.pi * b) / (a**3 * (a + b))
    return value, [a**2 - b + 1, 1 - a + (b - 4) ** 2], []


def g09(x):
    a, b, c, d, e, f, g = x
    value = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6
    value += 7 * f**2 + g**4 - 4 * f * g - 10 * f - 8 * g
    inequalities = [
        2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e - 127,
        7 * a + 3 * b + 10 * c**2 + d - e - 282,
        23 * a + b**2 + 6 * f**2 - 8 * g - 196,
        4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g,
    ]
    return value, inequalities, []


def g10(x):
    a, b, c, d, e, f, g, h = x
    inequalities = [
        0.0025 * (d + f) - 1,
        0.0025 * (e + g - d) - 1,
        0.01 * (h - e) - 1,
        -a * f + 833.33252 * d + 100 * a - 83333.333,
        -b * g + 1250 * e + b * d - 1250 * d,
        -c * h + 1250000 + c * e - 2500 * e,
    ]
    return a + b + c, inequalities, []


def g11(x):
    return x[0] ** 2 + (x[1] - 1) ** 2, [], [x[1] - x[0] ** 2]


def g12(x):
    to_nearest_centre = x - np.clip(x.round(), 1, 9)
    return ((x - 5) @ (x - 5) - 100) / 100, [to_nearest_centre @ to_nearest_centre - 0.0625], []


def g13(x):
    return np.exp(x.prod()), [], [x @ x - 10, x[1] * x[2] - 5 * x[3] * x[4], x[0] ** 3 + x[1] ** 3 + 1]


def welded_beam(x):
    weld, length, height, width = x
    load, span, young, shear = 6000, 14, 30e6, 12e6
    direct = load / (np.sqrt(2) * weld * length)
    radius = np.hypot(length, weld + height) / 2
    inertia = 2 * np.sqrt(2) * weld * length * (length**2 / 12 + (weld + height) ** 2 / 4)
    torsion = load * (span + length / 2) * radius / inertia
    buckling = 4.013 * young * height * width**3 / (6 * span**2)
    buckling *= 1 - height / (2 * span) * np.sqrt(young / (4 * shear))
    bar_cost = 0.04811 * height * width * (span + length)
    inequalities = [
        np.sqrt(direct**2 + direct * torsion * length / radius + torsion**2) - 13600,
        6 * load * span / (width * height**2) - 30000,
        weld - width,
        0.10471 * weld**2 + bar_cost - 5,
        0.125 - weld,
        4 * load * span**3 / (young * height**3 * width) - 0.25,
        load - buckling,
    ]
    return 1.10471 * weld**2 * length + bar_cost, inequalities, []


def pressure_vessel(x):
    shell, head, radius, length = x
    value = 0.6224 * shell * radius * length + 1.7781 * head * radius**2 + shell**2 * (3.1661 * length + 19.84 * radius)
    volume = np.pi * radius**2 * (length + 4 / 3 * radius)
    return value, [0.0193 * radius - shell, 0.00954 * radius - head, 1296000 - volume, length - 240], []


def spring(x):
    wire, coil, turns = x
    inequalities = [
        1 - coil**3 * turns / (71785 * wire**4),
        (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4)) + 1 / (5108 * wire**2) - 1,
        1 - 140.45 * wire / (coil**2 * turns),
        (wire + coil) / 1.5 - 1,
    ]
    return (turns + 2) * coil * wire**2, inequalities, []


DESIGNS = {
    design.simulate.__name__: design
    for design in [
        Design(g01, [(0, 1)] * 9 + [(0, 100)] * 3 + [(0, 1)], -15.0),
        Design(g02, [(0, 10)] * 20, -0.80361910412559),
        Design(g03, [(0, 1)] * 10, -1.0),
        Design(g04, [(78, 102), (33, 45)] + [(27, 45)] * 3, -30665.5386717833),
        Design(g05, [(0, 1200)] * 2 + [(-0.55, 0.55)] * 2, 5126.4981096),
        Design(g06, [(13, 100), (0, 100)], -6961.81387558015),
        Design(g07, [(-10, 10)] * 10, 24.30620906818),
        Design(g08, [(0, 10)] * 2, -0.0958250414180359),
        Design(g09, [(-10, 10)] * 7, 680.630057374402),
        Design(g10, [(100, 10000)] + [(1000, 10000)] * 2 + [(10, 1000)] * 5, 7049.24802052867),
        Design(g11, [(-1, 1)] * 2, 0.75),
        Design(g12, [(0, 10)] * 3, -1.0),
        Design(g13, [(-2.3, 2.3)] * 2 + [(-3.2, 3.2)] * 3, 0.0539498478),
        Design(welded_beam, [(0.1, 2), (0.1, 10), (0.1, 10), (0.1, 2)], 1.724852309),
        Design(pressure_vessel, [(0, 99)] * 2 + [(10, 200)] * 2, 5885.3327736),
        Design(spring, [(0.05, 2), (0.25, 1.3), (2, 15)], 0.012665232788),
    ]
}
