#pragma once
#include "native/kernels/call.h"

namespace ulna {

// Null unless this build has the tier and this CPU can run it.
const Tier* find_tier(int64_t tier);

}  // namespace ulna
