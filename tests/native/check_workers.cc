// Checks of the thread pool that need more threads, or other cores, than the machine has.
//
//   check-workers cores FOLDER THREADS CORE...   prints which of the allowed CORES workers would keep to
//   check-workers pinned CORE                    prints the cores of a worker sent there, and then the caller's
//   check-workers slow|crowd                     prints how many tasks each thread did
#include <stdio.h>
#include <stdlib.h>

#include <atomic>
#include <string_view>
#include <thread>

#include "native/runtime/cores.h"
#include "native/runtime/workers.h"

namespace {

using namespace ulna;
using namespace std::chrono_literals;

constexpr uint32_t kTasks = 1000, kGrain = 4, kPeriod = 50;
Workers workers;
Tasks tasks;

void Print(const cpu_set_t& cores) {
  for (int core = 0; core < CPU_SETSIZE; core++) {
    if (CPU_ISSET(core, &cores)) printf("%d ", core);
  }
  puts("");
}

template <class Body>
void OnEveryThread(Body body) {
  workers.run([](void* work, int thread) { (*static_cast<Body*>(work))(thread); }, &body);
}

void ShowPinning(const char* core) {
  std::atomic<bool> shown = false;
  cpu_set_t chosen = {};
  CPU_SET(atoi(core), &chosen);
  workers.resize(1, chosen);
  OnEveryThread([&](int thread) {
    if (thread) Print(allowed_cores()), shown = true;
    while (!shown) std::this_thread::yield();
  });
  Print(allowed_cores());
}

// With `slowed`, worker 1 stays in its first tasks until long after the other threads have run out.
void Share(int threads, int rounds, bool slowed) {
  uint32_t times_done[kTasks] = {}, by_thread[kMaxThreads] = {};
  std::atomic<uint32_t> taken = 0;
  workers.resize(threads - 1, {});
  for (int round = 1; round <= rounds; round++) {
    tasks.reset(kTasks, threads);
    OnEveryThread([&](int thread) {
      while (slowed && thread != 1 && !taken) std::this_thread::yield();
      for (uint32_t first, count; tasks.take(thread, kGrain, kPeriod, &first, &count); by_thread[thread] += count) {
        if (count > kGrain || first % kPeriod + count > kPeriod) exit(1);
        // Relaxed, so that only the pool orders the writes below.
        taken.fetch_add(count, std::memory_order_relaxed);
        for (bool late = slowed && thread == 1; late; std::this_thread::sleep_for(20ms)) late = taken < kTasks;
        for (uint32_t task = first; task < first + count; task++) times_done[task]++;
        if (first % 64 == 0) std::this_thread::yield();
      }
    });
    for (const uint32_t times : times_done) {
      if (times != static_cast<uint32_t>(round)) exit(1);
    }
  }
  for (int thread = 0; thread < threads; thread++) printf("%u ", by_thread[thread]);
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view check = arguments[1];
  if (check == "pinned") ShowPinning(arguments[2]);
  if (check == "slow") Share(3, 1, true);
  if (check == "crowd") Share(16, 50, false);
  if (check == "cores") {
    cpu_set_t allowed = {};
    for (int i = 4; i < count; i++) CPU_SET(atoi(arguments[i]), &allowed);
    Print(fast_cores(allowed, atoi(arguments[3]), arguments[2]));
  }
}
