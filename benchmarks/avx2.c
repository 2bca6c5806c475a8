// Hides AVX-512, AVX-VNNI and AMX from the process that preloads it, on x86-64 Linux.
//
// Linux can make the CPUID instruction fault in one process (see arch_prctl(2), ARCH_SET_CPUID). The handler then gives
// the CPU's own answer, less those features. Leaves and bits are from Intel's manual, volume 2A, under CPUID.

#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define CPUID_OPCODE 0xA20F
#define EXTENDED_FEATURES 7
#define AVX512_IN_EBX 0xDC230000u      // F, DQ, IFMA, PF, ER, CD, BW, VL
#define AVX512_IN_ECX 0x00005842u      // VBMI, VBMI2, VNNI, BITALG, VPOPCNTDQ
#define AVX512_AMX_IN_EDX 0x03C0010Cu  // 4VNNIW, 4FMAPS, VP2INTERSECT, FP16, and AMX's BF16, TILE and INT8

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *fault, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (fault->si_code != SI_KERNEL || *(unsigned short *)registers[REG_RIP] != CPUID_OPCODE) {
        signal(number, SIG_DFL);  // a real crash, which now happens again and ends the process
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], eax, ebx, ecx, edx;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
    allow_cpuid(0);
    if (leaf == EXTENDED_FEATURES && subleaf == 0) {
        ebx &= ~AVX512_IN_EBX;
        ecx &= ~AVX512_IN_ECX;
        edx &= ~AVX512_AMX_IN_EDX;
    } else if (leaf == EXTENDED_FEATURES) {  // AVX-VNNI, AVX10 and all else that came later
        eax = ebx = ecx = edx = 0;
    }
    registers[REG_RAX] = eax;
    registers[REG_RBX] = ebx;
    registers[REG_RCX] = ecx;
    registers[REG_RDX] = edx;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void hold_to_avx2(void) {
    struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    if (allow_cpuid(0)) {
        perror("cannot hold this process to AVX2, which takes cpuid_fault in /proc/cpuinfo");
        _exit(2);
    }
}
