import numpy as np
import scipy
import scipy.sparse as sp
from checks import large, plain, show
from scipy import special
from scipy.ndimage import maximum_filter
from scipy.sparse.linalg import cg

field, ones = np.arange(2400.0).reshape(60, 40) % 13, np.ones(2000)
matrix = sp.diags([-1.0, 4.0, -1.0], [-1, 0, 1], shape=(2000, 2000)).tocsr()
results = maximum_filter(field, 3), special.erf(field), matrix @ ones, scipy.fft.fft2(field).real
large(*results, solution := cg(matrix, ones, rtol=1e-12)[0])
show(*[result.round(6) + 0.0 for result in (*results, solution)])
plain(sp.eye(4).tocsr() @ np.ones(4), maximum_filter(field[:3, :3], 2))
show(type(sp.eye(4).tocsr()), sp.issparse(matrix), matrix[3, 3], scipy.constants.c)
