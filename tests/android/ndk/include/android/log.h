// Logcat, as lines on stdout.
#pragma once
#include <stdio.h>

enum { ANDROID_LOG_DEBUG = 3 };

inline int __android_log_write(int priority, const char* tag, const char* text) {
  return dprintf(1, "%c/%s: %s\n", "??VDIWEF"[priority], tag, text);
}
