// The tier for any CPU: the compiler maps plain vectors to what the baseline has. Integers are multiplied as floats.
#pragma once
#include "native/isa/generic.h"

namespace ulna::ULNA_TIER {

inline constexpr TierShape kShape = {{8, 4, 3, 2}, {}};
using DotByte = int8_t;
using Table = BytewiseTable;

}  // namespace ulna::ULNA_TIER
