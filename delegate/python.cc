#include "delegate/python.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/types.h>

namespace ulna::delegate {
namespace {

struct Object;

template <typename Pointer>
bool Find(const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(RTLD_DEFAULT, name));
  return pointer != nullptr;
}

// All of these are in CPython's stable ABI.
struct Python {
  int (*is_initialized)();
  int (*lock)();
  void (*unlock)(int);
  Object* (*import)(const char*);
  Object* (*call_method)(Object*, const char*, const char*, ...);
  int (*bytes_of)(Object*, char**, ssize_t*);
  void (*release)(Object*);
  Object* (*pending_error)();
  int (*error_matches)(Object*);
  void (*clear_error)();
  unsigned long (*this_thread)();
  int (*raise_later)(unsigned long, Object*);
  Object** exception_class;

  bool Running() {
    return Find("Py_IsInitialized", is_initialized) && Find("PyGILState_Ensure", lock) &&
           Find("PyGILState_Release", unlock) && Find("PyImport_ImportModule", import) &&
           Find("PyObject_CallMethod", call_method) && Find("PyBytes_AsStringAndSize", bytes_of) &&
           Find("Py_DecRef", release) && Find("PyErr_Occurred", pending_error) &&
           Find("PyErr_ExceptionMatches", error_matches) && Find("PyErr_Clear", clear_error) &&
           Find("PyThread_get_thread_ident", this_thread) && Find("PyThreadState_SetAsyncExc", raise_later) &&
           Find("PyExc_Exception", exception_class) && is_initialized();
  }

  // No exception may cross the host's frames. One that asks the program to stop, as KeyboardInterrupt does, is
  // raised again when the host returns to Python.
  bool ClearErrorAndKeepInterrupt() const {
    const bool interrupted = pending_error() && !error_matches(*exception_class);
    if (interrupted) raise_later(this_thread(), pending_error());
    clear_error();
    return interrupted;
  }
};

}  // namespace

CompilerResult CallCompiler(const char* function, UlnaRequest& request, Buffer<char>& answer) {
  Python python;
  if (!python.Running()) return CompilerResult::kUnavailable;
  // The host holds the GIL in some callbacks and not in others.
  const int lock_state = python.lock();
  const auto address = static_cast<unsigned long long>(reinterpret_cast<uintptr_t>(&request));
  Object* module = python.import("ulna.delegate.entry");
  Object* reply = module ? python.call_method(module, function, "iK", ULNA_PLAN_VERSION, address) : nullptr;

  CompilerResult result = reply ? CompilerResult::kFailed : CompilerResult::kUnavailable;
  char* data;
  ssize_t size;
  if (reply && python.bytes_of(reply, &data, &size) == 0) {
    if (answer.Allocate(size)) {
      memcpy(answer.begin(), data, size);
      result = CompilerResult::kAnswered;
    } else {
      snprintf(request.error, sizeof(request.error), "%s", ulna_plan_status_text(ULNA_PLAN_OUT_OF_MEMORY));
    }
  }
  if (python.ClearErrorAndKeepInterrupt()) result = CompilerResult::kInterrupted;
  python.release(reply);
  python.release(module);
  python.unlock(lock_state);
  return result;
}

}  // namespace ulna::delegate
