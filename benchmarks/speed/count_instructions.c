// A QEMU plug-in that counts a program's instructions, and prints the count so far whenever the program writes.
//
// Debian ships no header for plug-ins. These declarations are of version 1 of the interface, as in QEMU 7.2.

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

struct block;
enum { ADD_U64 };
enum { WRITE = 64, WRITEV = 66 };  // aarch64's system calls

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*callback)(uint64_t, struct block*));
void qemu_plugin_register_vcpu_tb_exec_inline(struct block* block, int operation, void* counter, uint64_t amount);
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t plugin, void (*callback)(uint64_t, unsigned, int64_t, int64_t));
size_t qemu_plugin_tb_n_insns(const struct block* block);

int qemu_plugin_version = 1;
static uint64_t executed;  // not atomic, so the program must work on one thread

static void count_block(uint64_t plugin, struct block* block) {
  qemu_plugin_register_vcpu_tb_exec_inline(block, ADD_U64, &executed, qemu_plugin_tb_n_insns(block));
}

static void report_at_write(uint64_t plugin, unsigned cpu, int64_t call, int64_t result) {
  if (call == WRITE || call == WRITEV) fprintf(stderr, "instructions: %" PRIu64 "\n", executed);
}

int qemu_plugin_install(uint64_t plugin, const void* info, int argc, char** argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, count_block);
  qemu_plugin_register_vcpu_syscall_ret_cb(plugin, report_at_write);
  return 0;
}
