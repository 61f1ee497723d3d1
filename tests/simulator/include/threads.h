// What kernels see of threads.cpp.
#pragma once

struct dim3 {
  unsigned x, y, z;
};
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
using Kernel = void (*)(void **arguments);

#pragma GCC visibility push(default)
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
void pause_thread(State state);
void run_grid(Kernel kernel, const dim3 *grid_and_block, void **arguments, bool threads_meet);
#pragma GCC visibility pop
