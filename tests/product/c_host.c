// Runs a model with one input and one output in LiteRT's C runtime, through ulna.h, with no Python in the process.
// Usage: MODEL INPUT OUTPUT, the last two being raw bytes. The wheel ships no headers, so the calls are declared here.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "ulna.h"

typedef void* Handle;
typedef struct {
  int64_t tag, type, value;
} Setting;
enum { kAutomaticAccelerators = 24, kInteger = 2, kCpu = 1, kReadAndWrite = 2 };

int LiteRtCreateEnvironment(int, const Setting*, Handle*);
int LiteRtCreateAccelerator(Handle*);
int LiteRtSetAcceleratorGetName(Handle, int (*)(Handle, const char**));
int LiteRtSetAcceleratorGetHardwareSupport(Handle, int (*)(Handle, int*));
int LiteRtSetDelegateFunction(Handle, int (*)(Handle, Handle, Handle, Handle, Handle*));
int LiteRtRegisterAccelerator(Handle, Handle, void*, void (*)(void*));
int LiteRtWrapDelegate(struct TfLiteDelegate*, void (*)(struct TfLiteDelegate*), Handle*);
int LiteRtCreateModelFromFile(Handle, const char*, Handle*);
int LiteRtCreateOptions(Handle*);
int LiteRtSetOptionsHardwareAccelerators(Handle, int);
int LiteRtCreateCompiledModel(Handle, Handle, Handle, Handle*);
int LiteRtGetModelSignature(Handle, size_t, Handle*);
int LiteRtGetSignatureInputTensorByIndex(Handle, size_t, Handle*);
int LiteRtGetSignatureOutputTensorByIndex(Handle, size_t, Handle*);
int LiteRtGetRankedTensorType(Handle, void*);
int LiteRtGetCompiledModelInputBufferRequirements(Handle, size_t, size_t, Handle*);
int LiteRtGetCompiledModelOutputBufferRequirements(Handle, size_t, size_t, Handle*);
int LiteRtCreateManagedTensorBufferFromRequirements(Handle, const void*, Handle, Handle*);
int LiteRtGetTensorBufferPackedSize(Handle, size_t*);
int LiteRtLockTensorBuffer(Handle, void**, int);
int LiteRtUnlockTensorBuffer(Handle);
int LiteRtRunCompiledModel(Handle, size_t, size_t, Handle*, size_t, Handle*);
void LiteRtDestroyCompiledModel(Handle);

#define CHECK(failure) ((failure) ? (fprintf(stderr, "failed: %s\n", #failure), exit(1)) : (void)0)

static int name(Handle accelerator, const char** text) { return *text = "Ulna", 0; }
static int hardware(Handle accelerator, int* kinds) { return *kinds = kCpu, 0; }

static struct TfLiteDelegate* borrowed;
static void keep(struct TfLiteDelegate* delegate) {}

static int create(Handle runtime, Handle environment, Handle accelerator, Handle options, Handle* wrapper) {
  return LiteRtWrapDelegate(borrowed, keep, wrapper);
}

static Handle buffer_for(Handle environment, Handle tensor, Handle requirements) {
  int64_t type[64];
  Handle buffer;
  CHECK(LiteRtGetRankedTensorType(tensor, type));
  CHECK(LiteRtCreateManagedTensorBufferFromRequirements(environment, type, requirements, &buffer));
  return buffer;
}

static void transfer(Handle buffer, const char* path, const char* mode) {
  void* data;
  size_t size;
  FILE* file = fopen(path, mode);
  CHECK(!file || LiteRtGetTensorBufferPackedSize(buffer, &size) ||
        LiteRtLockTensorBuffer(buffer, &data, kReadAndWrite));
  CHECK((*mode == 'r' ? fread(data, 1, size, file) : fwrite(data, 1, size, file)) != size);
  CHECK(fclose(file) || LiteRtUnlockTensorBuffer(buffer));
}

static void run_model(struct TfLiteDelegate* delegate, const char* path, const char* from, const char* to) {
  CHECK(!(borrowed = delegate) || dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  Handle environment, accelerator, model, options, compiled, signature, tensor, requirements;
  // Left to itself, this runtime lets XNNPACK choose its nodes first.
  const Setting no_accelerators = {kAutomaticAccelerators, kInteger, 0};
  CHECK(LiteRtCreateEnvironment(1, &no_accelerators, &environment) || LiteRtCreateAccelerator(&accelerator));
  CHECK(LiteRtSetAcceleratorGetName(accelerator, name) ||
        LiteRtSetAcceleratorGetHardwareSupport(accelerator, hardware));
  CHECK(LiteRtSetDelegateFunction(accelerator, create) || LiteRtRegisterAccelerator(environment, accelerator, 0, 0));
  CHECK(LiteRtCreateModelFromFile(environment, path, &model) || LiteRtGetModelSignature(model, 0, &signature));
  CHECK(LiteRtCreateOptions(&options) || LiteRtSetOptionsHardwareAccelerators(options, kCpu));
  CHECK(LiteRtCreateCompiledModel(environment, model, options, &compiled));

  CHECK(LiteRtGetSignatureInputTensorByIndex(signature, 0, &tensor));
  CHECK(LiteRtGetCompiledModelInputBufferRequirements(compiled, 0, 0, &requirements));
  Handle input = buffer_for(environment, tensor, requirements);
  CHECK(LiteRtGetSignatureOutputTensorByIndex(signature, 0, &tensor));
  CHECK(LiteRtGetCompiledModelOutputBufferRequirements(compiled, 0, 0, &requirements));
  Handle output = buffer_for(environment, tensor, requirements);

  transfer(input, from, "rb");
  CHECK(LiteRtRunCompiledModel(compiled, 0, 1, &input, 1, &output));
  transfer(output, to, "wb");
  LiteRtDestroyCompiledModel(compiled);
}

int main(int count, char** arguments) {
  CHECK(count != 4);
  const char *keys[] = {"number-of-threads", "logging-severity"}, *values[] = {"2", "info"};
  struct TfLiteDelegate* delegate = ulna_delegate_create(keys, values, 2, NULL);
  run_model(delegate, arguments[1], arguments[2], arguments[3]);
  ulna_delegate_destroy(delegate);
  return 0;
}
