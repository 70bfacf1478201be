#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace cubemm {

/// One core's share of a level of data cache, from a CPU's folder in sysfs, if Linux knows it.
std::optional<int64_t> cache_bytes_per_core(int level, const std::filesystem::path& cpu);

/// The same for level 1 or 2 of this machine. glibc alone reports 0 on Arm, and all of a cache that
/// cores share.
int64_t cache_bytes_per_core(int level);

}  // namespace cubemm
