"""What `apply` cannot avoid: python -m benchmarks.speed.plain_copy INPUT LIKE OUTPUT

xarray reads INPUT, and writes its values under each of LIKE's variables, with that variable's encoding.
"""

import sys

import xarray as xr

source, like, target = sys.argv[1:]
simulation = xr.load_dataset(source)
with xr.open_dataset(like) as pattern:
    output = xr.Dataset(dict.fromkeys(pattern, simulation.level)).copy()
    for name in pattern:
        output[name].encoding = pattern[name].encoding
output.to_netcdf(target)
