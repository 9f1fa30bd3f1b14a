#include "native/runtime/cores.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

namespace ulna {
namespace {

// The scheduler's rating, on which the fastest core has 1024. Zero if there is none.
int capacity_of(int core, const char* folder) {
  char path[PATH_MAX], digits[8] = {};
  snprintf(path, sizeof path, "%s/cpu%d/cpu_capacity", folder, core);
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  const bool known = read(file, digits, sizeof digits - 1) > 0;
  close(file);
  return known ? atoi(digits) : 0;
}

}  // namespace

cpu_set_t allowed_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) CPU_ZERO(&cores);
  return cores;
}

cpu_set_t fast_cores(const cpu_set_t& allowed, int count, const char* folder) {
  if (count >= CPU_COUNT(&allowed)) return allowed;
  int capacities[CPU_SETSIZE] = {};
  for (int core = 0; core < CPU_SETSIZE; core++) {
    if (CPU_ISSET(core, &allowed) && !(capacities[core] = capacity_of(core, folder))) return allowed;
  }
  int slowest = INT_MAX;
  for (int found = 0; found < count;) {
    int next = 0;
    for (const int capacity : capacities) next = capacity < slowest && capacity > next ? capacity : next;
    for (const int capacity : capacities) found += capacity == next;
    slowest = next;
  }
  // Cores of one kind may be rated a little apart, and the scheduler needs room to avoid busy ones.
  cpu_set_t fast = {};
  for (int core = 0; core < CPU_SETSIZE; core++) {
    if (capacities[core] * 5 >= slowest * 4) CPU_SET(core, &fast);
  }
  return fast;
}

}  // namespace ulna
