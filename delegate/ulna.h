// Ulna's delegate for C and C++ programs. Link with libulna.so.
//
//   TfLiteDelegate* delegate = ulna_delegate_create(NULL, NULL, 0, NULL);
//   TfLiteInterpreterOptionsAddDelegate(options, delegate);
//   ...
//   TfLiteInterpreterDelete(interpreter);
//   ulna_delegate_destroy(delegate);
//
// Without Python in the process, only models written by `ulna convert` are accelerated.
#ifndef ULNA_H_
#define ULNA_H_

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct TfLiteDelegate;

// Takes `count` options as text. If one is wrong, passes the reason to `report_error`, which may be null, and
// returns null. One delegate may serve several interpreters, on several threads.
struct TfLiteDelegate* ulna_delegate_create(const char* const* keys, const char* const* values, size_t count,
                                            void (*report_error)(const char* message));

// Accepts null.
void ulna_delegate_destroy(struct TfLiteDelegate* delegate);

#ifdef __cplusplus
}
#endif

#endif  // ULNA_H_
