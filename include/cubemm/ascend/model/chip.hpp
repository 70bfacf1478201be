// The facts that the cube engine models. Copy a chip and change any of them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "cubemm/core/formats.hpp"

namespace cubemm::cube {

/// A core's own buffers.
enum class Memory : uint8_t { kL1, kL0A, kL0B, kL0C, kBias, kScaleA, kScaleB };
inline constexpr std::array kMemories{Memory::kL1,   Memory::kL0A,    Memory::kL0B,   Memory::kL0C,
                                      Memory::kBias, Memory::kScaleA, Memory::kScaleB};

std::string_view name_of(Memory memory);
/// In bytes.
int64_t alignment_of(Memory memory);

inline constexpr int kAtlasA2 = 2201;
inline constexpr int kAscend950 = 3510;
inline constexpr int kEventIds = 8;
/// The most m, n or k of one Mmad.
inline constexpr int64_t kMaxMmadSize = 4095;
inline constexpr int64_t kMaxCores = 1024;

/// docs/ascend-model.md says where each figure comes from, and which are assumptions.
struct Chip {
  std::string name;
  int64_t arch = kAtlasA2;
  int64_t cores = 0;

  int64_t l1_bytes = 0;
  int64_t l0a_bytes = 0;
  int64_t l0b_bytes = 0;
  int64_t l0c_bytes = 0;
  int64_t bias_bytes = 0;
  int64_t scale_bytes = 0;  // each for A and B; 0 without MX

  // The rest only feeds the estimate.
  double clock_hz = 0;
  double l2_bytes = 0;
  double l2_bytes_per_second = 0;
  double memory_bytes_per_second = 0;
  // Multiply-adds per cycle, by the width of the elements.
  double macs_32_bit = 0;
  double macs_16_bit = 0;
  double macs_8_bit = 0;
  double macs_4_bit = 0;
  double l0a_bytes_per_cycle = 0;
  double l0b_bytes_per_cycle = 0;
  double mmad_overhead_cycles = 0;
  double memory_latency_cycles = 0;
  double launch_seconds = 0;

  int64_t capacity(Memory memory) const;
  /// Of one Mmad, whose `k` is already padded.
  double mmad_cycles(DType type, int64_t m, int64_t n, int64_t k) const;
  /// Of a move from L1.
  double load_cycles(Memory to, int64_t bytes) const;
  /// For each of `busy_cores`, if `miss_share` of the bytes pass L2 and go to memory.
  double gm_bytes_per_cycle(int64_t busy_cores, double miss_share) const;
};

/// "910b2", "910b3", "910b4" or "950".
Chip chip_named(std::string_view name);

/// Throws ValueError for a figure that is out of range.
void check(const Chip& chip);

/// Calls `visit(name, field)` for each number of a Chip.
template <class ChipType, class Visit>
void for_each_figure(ChipType& chip, const Visit& visit) {
  visit("arch", chip.arch);
  visit("cores", chip.cores);
  visit("l1_bytes", chip.l1_bytes);
  visit("l0a_bytes", chip.l0a_bytes);
  visit("l0b_bytes", chip.l0b_bytes);
  visit("l0c_bytes", chip.l0c_bytes);
  visit("bias_bytes", chip.bias_bytes);
  visit("scale_bytes", chip.scale_bytes);
  visit("clock_hz", chip.clock_hz);
  visit("l2_bytes", chip.l2_bytes);
  visit("l2_bytes_per_second", chip.l2_bytes_per_second);
  visit("memory_bytes_per_second", chip.memory_bytes_per_second);
  visit("macs_32_bit", chip.macs_32_bit);
  visit("macs_16_bit", chip.macs_16_bit);
  visit("macs_8_bit", chip.macs_8_bit);
  visit("macs_4_bit", chip.macs_4_bit);
  visit("l0a_bytes_per_cycle", chip.l0a_bytes_per_cycle);
  visit("l0b_bytes_per_cycle", chip.l0b_bytes_per_cycle);
  visit("mmad_overhead_cycles", chip.mmad_overhead_cycles);
  visit("memory_latency_cycles", chip.memory_latency_cycles);
  visit("launch_seconds", chip.launch_seconds);
}

}  // namespace cubemm::cube
