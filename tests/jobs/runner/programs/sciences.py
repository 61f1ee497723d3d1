import os
import pickle

import numpy as np
import scipy
import scipy.sparse as sp
from checks import plain, show, spread
from scipy import ndimage, optimize, special, stats
from scipy.ndimage import maximum_filter
from scipy.sparse.linalg import cg, splu

field, ones = np.arange(2400.0).reshape(60, 40) % 13, np.ones(2000)
matrix = sp.diags([-1.0, 4.0, -1.0], [-1, 0, 1], shape=(2000, 2000)).tocsr()
results = maximum_filter(field, 3), special.erf(field), matrix @ ones, scipy.fft.fft2(field).real
spread(*results[:2], results[3])
solution = cg(matrix, ones, rtol=1e-12)[0]
show(splu(matrix.tocsc()).solve(ones * 2)[:3].round(9))
show(*[result.round(6) + 0.0 for result in (*results, solution)])
plain(sp.eye(4).tocsr() @ np.ones(4), maximum_filter(field[:3, :3], 2))
show(type(sp.eye(4).tocsr()), sp.issparse(matrix), matrix[3, 3], scipy.constants.c)

# Among equal peaks, SciPy's own choice counts.
images = [np.arange(2400).reshape(60, 40) % 13 for _ in range(3)]
spread(*images)
finders = ndimage.minimum_position, ndimage.maximum_position, ndimage.extrema
for find, image in zip(finders, images):
    print(find(image, image % 3, [1, 2]))

# Results keep their classes, callbacks get and give plain arrays, and writes count.
show(
    stats.linregress(np.arange(2000), ones.cumsum()).slope, type(pickle.loads(pickle.dumps(matrix)))
)
target = np.full(2000, 3.0)
best = optimize.minimize(
    lambda x: (((x - target) ** 2).sum(), 2 * (x - target)), ones, jac=True, method="L-BFGS-B"
)
scipy.linalg.get_blas_funcs("axpy", (ones,))(ones, target)
scipy.io.savemat("matrix.mat", {"matrix": matrix, "target": target})
show(best.x.round(6), target.sum(), scipy.io.loadmat("matrix.mat")["matrix"].nnz)
os.remove("matrix.mat")
