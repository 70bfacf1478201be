// The machine's limits, for benchmarks. Each call takes one short sample on all threads.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace cubemm::cpu {

/// Operations per second of a kernel's multiply instruction, on registers alone.
double measure_peak(std::string_view kernel);

/// Bytes per second when reading `memory`, which should be far larger than the caches.
double measure_bandwidth(std::span<const uint8_t> memory);

}  // namespace cubemm::cpu
