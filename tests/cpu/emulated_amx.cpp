// Lets a Linux process run AMX instructions on a processor that has none. Preloaded, it grants the
// request for AMX, and carries out each tile instruction when it traps. So the tests run the very
// machine code that is shipped. Encodings and meanings follow Intel's Software Developer's Manual.
//
// EMULATED_AMX=refuses makes it refuse the request, and EMULATED_AMX=wrong makes it miscalculate.

#include <dlfcn.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

struct Shapes {
  uint8_t palette, reserved[15];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

struct Registers {
  Shapes shapes;
  uint8_t tiles[8][16][64];
};

__attribute__((tls_model("initial-exec"))) thread_local Registers held;
std::atomic<long> products{0};

bool mode_is(const char* name) {
  const char* mode = std::getenv("EMULATED_AMX");
  return mode && std::strcmp(mode, name) == 0;
}

// A real processor would fault.
void require(bool condition) {
  if (!condition) abort();
}

void multiply(int sums, int left, int right) {
  const auto& [palette, reserved, row_bytes, rows] = held.shapes;
  require(sums != left && sums != right && left != right && rows[sums] == rows[left] &&
          row_bytes[sums] == row_bytes[right] && row_bytes[left] == 4 * rows[right]);
  for (int m = 0; m < rows[sums]; ++m) {
    uint32_t row[16];
    std::memcpy(row, held.tiles[sums][m], sizeof row);
    for (int k = 0; k < row_bytes[left]; ++k) {
      const int input = static_cast<int8_t>(held.tiles[left][m][k]);
      for (int n = 0; n < row_bytes[sums] / 4; ++n) {
        row[n] += input * held.tiles[right][k / 4][4 * n + k % 4];
      }
    }
    std::memcpy(held.tiles[sums][m], row, sizeof row);
  }
  held.tiles[sums][5][13] += mode_is("wrong");
  ++products;
}

void emulate(int, siginfo_t*, void* context) {
  greg_t* const state = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  constexpr int kNumbered[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                               REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                               REG_R12, REG_R13, REG_R14, REG_R15};
  // A three-byte VEX prefix for the map 0F38, then the opcode and ModRM.
  const auto* const code = reinterpret_cast<const uint8_t*>(state[REG_RIP]);
  require(code[0] == 0xc4 && (code[1] & 31) == 2 && !(code[2] & 0x84));
  const int instruction = code[3] << 8 | (code[2] & 3), mode = code[4] >> 6;
  const int tile = code[4] >> 3 & 7, other = code[4] & 7;
  const uint8_t* end = code + 5;
  char* address = nullptr;
  long stride = 0;
  if (mode != 3) {
    const int sib = other == 4 ? *end++ : other;
    require(mode == 1 || (mode == 0 && (sib & 7) != 5));  // the kernels use no long displacement
    address = reinterpret_cast<char*>(state[kNumbered[(sib & 7) | (~code[1] >> 2 & 8)]]);
    if (mode == 1) address += static_cast<int8_t>(*end++);
    stride = state[kNumbered[(sib >> 3 & 7) | (~code[1] >> 3 & 8)]] << (sib >> 6);
  }
  state[REG_RIP] += end - code;

  if (instruction == 0x4900) {  // ldtilecfg, or tilerelease
    held = {};
    if (address) std::memcpy(&held.shapes, address, sizeof held.shapes);
    return;
  }
  const int rows = held.shapes.rows[tile], bytes = held.shapes.row_bytes[tile];
  require(held.shapes.palette == 1 && rows > 0 && rows <= 16 && bytes > 0 && bytes <= 64);
  if (instruction == 0x4903) {  // tilezero
    std::memset(held.tiles[tile], 0, sizeof held.tiles[tile]);
  } else if (instruction == 0x4b03) {  // tileloadd
    for (int r = 0; r < rows; ++r) std::memcpy(held.tiles[tile][r], address + r * stride, bytes);
  } else if (instruction == 0x4b02) {  // tilestored
    for (int r = 0; r < rows; ++r) std::memcpy(address + r * stride, held.tiles[tile][r], bytes);
  } else {
    require(instruction == 0x5e02);  // tdpbsud
    multiply(tile, other, ~code[2] >> 3 & 15);
  }
}

}  // namespace

extern "C" long emulated_products() { return products; }

extern "C" long syscall(long number, ...) noexcept {
  long words[6];
  va_list list;
  va_start(list, number);
  for (long& word : words) word = va_arg(list, long);
  va_end(list);
  if (number != SYS_arch_prctl || words[0] != 0x1023 || words[1] != 18) {
    static const auto real = reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_NEXT, "syscall"));
    return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
  }
  if (mode_is("refuses")) return errno = EPERM, -1;
  struct sigaction action{};
  action.sa_sigaction = emulate;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGILL, &action, nullptr);
}
