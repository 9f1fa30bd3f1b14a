# Stands in for the NDK, which no package supplies. It builds the Android library for this machine, so that a desktop
# JVM can load it. To save minutes it compiles the portable tier alone, which answers to the other tiers' names.
include(${CMAKE_CURRENT_LIST_DIR}/../../../../../cmake/zig.cmake)
set(ANDROID ON)
set(CMAKE_SYSTEM_PROCESSOR other)
if(ANDROID_ABI STREQUAL "arm64-v8a" AND NOT TARGET log)
  add_library(log INTERFACE IMPORTED)
  target_compile_definitions(log INTERFACE avx2=portable avx512=portable)
  target_include_directories(log INTERFACE ${CMAKE_CURRENT_LIST_DIR}/../../include $ENV{JAVA_HOME}/include
                                           $ENV{JAVA_HOME}/include/linux)
endif()
