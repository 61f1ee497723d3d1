// Runs the threads of a launch one at a time, the last first, so that code which counts on an
// order shows it. Threads that meet at barriers are coroutines, each with a stack of its own.

#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include "threads.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

const int MOST_THREADS = 1024, STACK_BYTES = 1 << 16;

struct Thread {
  jmp_buf resume;  // Unlike swapcontext, _longjmp makes no system call.
  State state;
  bool started;
} threads[MOST_THREADS], *current;

jmp_buf scheduler;
Kernel kernel;
void **arguments;

void select(int number) {
  threadIdx = {number % blockDim.x, number / blockDim.x % blockDim.y,
               number / blockDim.x / blockDim.y};
  current = &threads[number];
}

void serve_for_ever() {
  for (;;) {
    kernel(arguments);
    pause_thread(FINISHED);
  }
}

void run_until_pause() {
  if (_setjmp(scheduler)) return;
  if (current->started) _longjmp(current->resume, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&context, serve_for_ever, 0);
  current->started = true;
  setcontext(&context);
}

// Lets the threads that wait at `barrier` go on, and tells whether there were any.
bool release(State barrier, int count) {
  bool any = false;
  for (Thread *thread = threads; thread < threads + count; thread++)
    if (thread->state == barrier) thread->state = READY, any = true;
  return any;
}

void run_block(int count, bool meet) {
  for (int number = 0; meet && number < count; number++) threads[number].state = READY;
  do {
    for (int number = count - 1; number >= 0; number--) {
      select(number);
      if (!meet) kernel(arguments);
      else if (current->state == READY) run_until_pause();
    }
  } while (meet && (release(AT_WARP_BARRIER, count) || release(AT_BLOCK_BARRIER, count)));
}

}  // namespace

void pause_thread(State state) {
  current->state = state;
  if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

void run_grid(Kernel function, const dim3 *shape, void **given, bool meet) {
  kernel = function, arguments = given, gridDim = shape[0], blockDim = shape[1];
  for (unsigned z = gridDim.z; z--;)
    for (unsigned y = gridDim.y; y--;)
      for (unsigned x = gridDim.x; x--;) {
        blockIdx = {x, y, z};
        run_block(blockDim.x * blockDim.y * blockDim.z, meet);
      }
}
