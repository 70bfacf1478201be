#include "cubemm/ascend/model/chip.hpp"

#include <algorithm>

#include "cubemm/ascend/tensor/layout.hpp"
#include "cubemm/core/error.hpp"

namespace cubemm::cube {

namespace {

constexpr int64_t kKiB = 1024;
/// Each simulated core allocates its buffers.
constexpr int64_t kMostBytes = 64 * kKiB * kKiB;

Chip atlas_a2(std::string_view name, int64_t cores) {
  return {.name = std::string(name),
          .arch = kAtlasA2,
          .cores = cores,
          .l1_bytes = 512 * kKiB,
          .l0a_bytes = 64 * kKiB,
          .l0b_bytes = 64 * kKiB,
          .l0c_bytes = 128 * kKiB,
          .bias_bytes = kKiB,
          .scale_bytes = 0,
          .clock_hz = 1.8e9,
          .l2_bytes = 192e6,
          .l2_bytes_per_second = 7e12,
          .memory_bytes_per_second = 1.6e12,
          .macs_32_bit = 1024,
          .macs_16_bit = 4096,
          .macs_8_bit = 8192,
          .macs_4_bit = 0,
          .l0a_bytes_per_cycle = 200,
          .l0b_bytes_per_cycle = 132,
          .mmad_overhead_cycles = 21,
          .memory_latency_cycles = 300,
          .launch_seconds = 14e-6};
}

/// What is not published for it is taken from Atlas A2.
Chip ascend_950() {
  Chip chip = atlas_a2("950", 32);
  chip.arch = kAscend950;
  chip.l0c_bytes = 256 * kKiB;
  chip.bias_bytes = 4 * kKiB;
  chip.scale_bytes = 4 * kKiB;
  chip.clock_hz = 1.65e9;
  chip.l2_bytes = 128e6;
  chip.macs_32_bit = 256;
  chip.macs_4_bit = 16384;
  return chip;
}

}  // namespace

std::string_view name_of(Memory memory) {
  constexpr std::array kNames{"L1", "L0A", "L0B", "L0C", "bias table", "A scales", "B scales"};
  return kNames[static_cast<size_t>(memory)];
}

int64_t alignment_of(Memory memory) {
  constexpr std::array kBytes{32, 512, 512, 512, 64, 32, 32};
  return kBytes[static_cast<size_t>(memory)];
}

int64_t Chip::capacity(Memory memory) const {
  const std::array bytes{l1_bytes,   l0a_bytes,   l0b_bytes,  l0c_bytes,
                         bias_bytes, scale_bytes, scale_bytes};
  return bytes[static_cast<size_t>(memory)];
}

double Chip::mmad_cycles(DType type, int64_t m, int64_t n, int64_t k) const {
  const int bits = bit_width(type);
  const double wide = bits == 32 ? macs_32_bit : macs_16_bit;
  const double narrow = bits == 8 ? macs_8_bit : macs_4_bit;
  const int64_t macs = round_up(m, kFractalRows) * round_up(n, kFractalRows) * k;
  return static_cast<double>(macs) / (bits >= 16 ? wide : narrow) + mmad_overhead_cycles;
}

double Chip::load_cycles(Memory to, int64_t bytes) const {
  const bool is_b = to == Memory::kL0B || to == Memory::kScaleB;
  return static_cast<double>(bytes) / (is_b ? l0b_bytes_per_cycle : l0a_bytes_per_cycle);
}

double Chip::gm_bytes_per_cycle(int64_t busy_cores, double miss_share) const {
  // Each core has its own share of L2's bandwidth, and the busy ones divide the memory's.
  const double hit_seconds = static_cast<double>(cores) / l2_bytes_per_second;
  const double miss_seconds =
      std::max(hit_seconds, static_cast<double>(busy_cores) / memory_bytes_per_second);
  return 1 / ((hit_seconds + miss_share * (miss_seconds - hit_seconds)) * clock_hz);
}

Chip chip_named(std::string_view name) {
  if (name == "910b2") return atlas_a2(name, 24);
  if (name == "910b3" || name == "910b4") return atlas_a2(name, 20);
  if (name == "950") return ascend_950();
  fail("the chip is '", name, "'; expected 910b2, 910b3, 910b4 or 950");
}

void check(const Chip& chip) {
  if (chip.arch != kAtlasA2 && chip.arch != kAscend950) {
    fail("arch is ", chip.arch, "; expected ", kAtlasA2, " or ", kAscend950);
  }
  if (chip.cores < 1 || chip.cores > kMaxCores) {
    fail("cores is ", chip.cores, "; expected 1 to ", kMaxCores);
  }
  for_each_figure(chip, [&]<class T>(std::string_view name, T value) {
    if constexpr (std::is_integral_v<T>) {
      if (value < 0 || value > kMostBytes)
        fail(name, " is ", value, "; expected 0 to ", kMostBytes);
    } else {
      const bool may_be_zero = name.ends_with("_cycles") || name == "launch_seconds" ||
                               name == "l2_bytes" ||
                               (name == "macs_4_bit" && chip.scale_bytes == 0);
      const double least = may_be_zero ? 0 : 1;
      if (value >= least && value <= 1e18) return;
      fail(name, " is ", value, "; expected ", least, " to 1e18");
    }
  });
}

}  // namespace cubemm::cube
