// A program may be valid and still take hours, as a model may. So the fuzzer's kernels fail once their time is up.
#pragma once

void StartKernelClock();
