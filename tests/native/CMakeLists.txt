# The runner, checks of the thread pool and a fuzzer, under clang's sanitizers. `make sanitizers` builds them.
cmake_minimum_required(VERSION 3.25)
project(ulna_checked LANGUAGES C CXX)

set(SANITIZE address,undefined CACHE STRING "The sanitizers to build with")
add_compile_options(-fsanitize=${SANITIZE} -fno-sanitize-recover=all -gline-tables-only)
add_link_options(-fsanitize=${SANITIZE})
# Instrumented, the unrolled kernels would take many minutes to optimize well.
set(kernel_options -O1 "SHELL:-mllvm -fast-isel" "SHELL:-mllvm -regalloc=basic")
if(SANITIZE MATCHES address)
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth)
  # These save time too. ASan sees every access through a stray pointer, and reports where UBSan traps.
  list(APPEND kernel_options -fno-sanitize=pointer-overflow,null,object-size -fsanitize-address-outline-instrumentation
       -fno-sanitize-address-use-after-scope -fsanitize-trap=undefined)
endif()
add_subdirectory(../.. ulna EXCLUDE_FROM_ALL)
get_directory_property(tiers DIRECTORY ../.. DEFINITION tiers)
foreach(tier IN LISTS tiers)
  target_compile_options(kernels_${tier} PRIVATE ${kernel_options})
endforeach()

get_directory_property(options DIRECTORY ../.. COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
include_directories(../..)
file(GLOB runtime_sources CONFIGURE_DEPENDS ../../native/runtime/*.cc)
list(FILTER runtime_sources EXCLUDE REGEX "/memory.cc$")
add_library(checked_runtime OBJECT ${runtime_sources} checked_pages.cc)

add_executable(checked-run ../../runner/main.cc)
target_link_libraries(checked-run checked_runtime kernels)
if(SANITIZE MATCHES address)
  add_executable(fuzz-programs fuzz_programs.cc mutate_words.cc timed_kernels.cc)
  target_link_libraries(fuzz-programs checked_runtime kernels -fsanitize=fuzzer)
  target_link_options(fuzz-programs PRIVATE LINKER:--wrap=_ZN4ulna9find_tierEl)
else()
  add_executable(check-workers check_workers.cc ../../native/runtime/cores.cc ../../native/runtime/workers.cc)
endif()
