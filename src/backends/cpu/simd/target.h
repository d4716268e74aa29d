#pragma once

// The kernels are compiled once for each instruction set, into a namespace of that name.
//
// Only code between SLOOP_BEGIN_KERNELS and SLOOP_END_KERNELS may use the set's instructions. A
// compiler flag would reach every header's inline functions as well, and the linker could then hand
// their AVX copies to the whole program. So no #include may stand between the two.

#define SLOOP_PRAGMA(text) _Pragma(#text)

#ifdef __clang__
#define SLOOP_PUSH_TARGET(features) \
  SLOOP_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SLOOP_POP_TARGET SLOOP_PRAGMA(clang attribute pop)
#else
#define SLOOP_PUSH_TARGET(features) \
  SLOOP_PRAGMA(GCC push_options) SLOOP_PRAGMA(GCC target(features))
#define SLOOP_POP_TARGET SLOOP_PRAGMA(GCC pop_options)
#endif

// Each instruction set's header defines SLOOP_ENTER_TARGET and SLOOP_LEAVE_TARGET.
#define SLOOP_BEGIN_KERNELS \
  SLOOP_ENTER_TARGET        \
  namespace sloop::cpu::SLOOP_KERNEL_SET {
#define SLOOP_END_KERNELS \
  }                       \
  SLOOP_LEAVE_TARGET

#define SLOOP_INLINE [[gnu::always_inline]] inline
