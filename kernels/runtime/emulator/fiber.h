// A stack and saved registers that can be switched to.
#pragma once
#include <stddef.h>

#if defined(__x86_64__)

// swapcontext makes a system call at each switch, and a kernel switches millions of times.
extern "C" void emulator_switch(void** save, void* restore);
asm(R"(
  .pushsection .text
  .hidden emulator_switch
  .globl emulator_switch
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

struct Fiber {
  void* stack_pointer;

  void prepare(char* stack, size_t size, void (*body)()) {
    void** top = reinterpret_cast<void**>(stack + size);
    top[-1] = nullptr;  // the return address of `body`, which never returns
    top[-2] = reinterpret_cast<void*>(body);
    stack_pointer = top - 8;  // below the six registers that the switch pops
  }
  void switch_to(Fiber& other) { emulator_switch(&stack_pointer, other.stack_pointer); }
};

#else
#include <ucontext.h>

struct Fiber {
  ucontext_t context;

  void prepare(char* stack, size_t size, void (*body)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = size;
    makecontext(&context, body, 0);
  }
  void switch_to(Fiber& other) { swapcontext(&context, &other.context); }
};

#endif
