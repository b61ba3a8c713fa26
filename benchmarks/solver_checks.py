"""Print each solver's check and its order of convergence, as docs/systems.md lists them."""

from unittest import mock

import numpy as np

from dynamend.systems import cavity, cylinder, heat, kuramoto


def orders(sizes, errors):
    return np.round(-np.diff(np.log(errors)) / np.diff(np.log(sizes)), 2)


def check_heat():
    sizes = [50, 100, 200]
    errors = [
        np.abs(heat.solve(15, n, frames=100)[-1] - heat.fourier_series(15, heat.centres(n), 1.2e-3)).max()
        for n in sizes
    ]
    print(f"heat: gap to the Fourier series {errors[0]:.2g}, orders {orders(sizes, errors)}")


def check_cavity():
    def error(cells, slow=1e-6):
        steady = cavity.solve(1, lambda _: (0, 0), lambda _: (slow, slow), cells + 1, frames=1, dt=0.3)[0]
        return np.abs(steady / slow - cavity.stokes_vortex(cells + 1)[0]).max()

    sizes = [10, 20, 40]
    print(f"cavity: gap to Ghia {cavity.ghia_gap():.3f}, orders {orders(sizes, [error(n) for n in sizes])}")


def check_cylinder():
    def settled(reynolds, cells):
        wake = cylinder.solve(0, reynolds, 400, cells)
        strouhal, drag = cylinder.strouhal_and_drag(wake.coefficients[200:])
        print(f"cylinder: Re {reynolds}, {cells} cells: Strouhal {strouhal:.4f}, drag {drag:.4f}")
        return drag

    settled(100, 24)
    drags = [settled(200, cells) for cells in (16, 24, 36)]
    print(f"cylinder: order of the drag {orders([16, 24], np.abs(np.diff(drags)))}")
    print("cylinder: in a channel 120 m wide, 60 m from the inflow")
    with mock.patch.multiple(cylinder, LENGTH=90.0, WIDTH=120.0, CENTRE=60.0):
        settled(100, 24)
        settled(200, 24)


if __name__ == "__main__":
    check_heat()
    check_cavity()
    check_cylinder()
    print(f"kuramoto: leading exponent {kuramoto.lyapunov_exponent():.4f}")
