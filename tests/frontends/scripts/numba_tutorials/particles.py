import numpy as np
from numba import cuda

PARTICLE = np.dtype([("position", "f4", 3), ("speed", "f4"), ("alive", "?")], align=True)


@cuda.jit
def step(particles, bounds, dt):
    i = cuda.grid(1)
    if i < len(particles):
        particle = particles[i]
        particle.position[2] += particle.speed * dt
        particle.alive = bounds[0] <= particle.position[2] < bounds[1]


particles = np.zeros(40, PARTICLE)
particles["speed"] = np.arange(40)
on_device = cuda.to_device(particles)
for _ in range(2):
    step.forall(len(particles))(on_device, (0.0, 10.0), 0.25)
assert on_device.copy_to_host()["alive"].sum() == 20
