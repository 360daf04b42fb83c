// Stacks that take turns on one thread.
#pragma once
#include <cstddef>

#if defined(__x86_64__) && !defined(PORTABLE_FIBRES)
// swapcontext makes a system call, which costs fifty times as much as this.
struct Context { void* stack; };

extern "C" void switch_context(Context* from, Context* to);
asm(R"(
  .pushsection .text
  .hidden switch_context
  .globl switch_context
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

inline void prepare_context(Context& context, char* stack, size_t bytes, void (*start)()) {
  void** top = reinterpret_cast<void**>(stack + bytes);
  top[-2] = reinterpret_cast<void*>(start);  // leaves the stack aligned as after a call
  context.stack = top - 8;
}
#else
#include <ucontext.h>

using Context = ucontext_t;

inline void switch_context(Context* from, Context* to) { swapcontext(from, to); }

inline void prepare_context(Context& context, char* stack, size_t bytes, void (*start)()) {
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = bytes;
  makecontext(&context, start, 0);
}
#endif
