// Where workers should run.
#pragma once
#include <sched.h>

namespace ulna {

// The cores that the calling thread may use. Empty if the system does not say.
cpu_set_t allowed_cores();

// The `count` fastest of the allowed cores, and all that are nearly as fast as those. `folder` describes the cores as
// /sys/devices/system/cpu does.
cpu_set_t fast_cores(const cpu_set_t& allowed, int count, const char* folder);

}  // namespace ulna
