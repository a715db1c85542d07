import numpy as np
from numba import cuda
from numba.cuda.kernels.transpose import transpose

host = np.arange(35 * 20, dtype=np.float32).reshape(35, 20)
matrix = cuda.to_device(host)
assert (transpose(matrix).copy_to_host() == host.T).all()
matrix[3] = 0
matrix[:, 2] = np.ones(35, np.float32)
host[3], host[:, 2] = 0, 1
assert (matrix.reshape(7, 100).ravel().copy_to_host() == host.ravel()).all()
assert [part.size for part in matrix.ravel().split(300)] == [300, 300, 100]
other = cuda.device_array_like(matrix)
other.copy_to_device(matrix)
assert (np.asarray(other.view(np.int32)) == host.view(np.int32)).all()
