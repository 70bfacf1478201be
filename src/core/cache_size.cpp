#include "core/cache_size.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <string>

namespace cubemm {

namespace {

namespace fs = std::filesystem;

/// The CPUs in a mask such as "00000000,0000000f", and at least one.
int count_cpus(const fs::path& mask) {
  std::ifstream file(mask);
  int count = 0;
  for (uint32_t word = 0; file >> std::hex >> word; file.ignore()) count += std::popcount(word);
  return std::max(count, 1);
}

}  // namespace

std::optional<int64_t> cache_bytes_per_core(int level, const fs::path& cpu) {
  for (int index = 0;; ++index) {
    const fs::path cache = cpu / "cache" / ("index" + std::to_string(index));
    int found_level = 0;
    if (!(std::ifstream(cache / "level") >> found_level)) return std::nullopt;
    std::string type;
    std::ifstream(cache / "type") >> type;
    int64_t kibibytes = 0;  // the file reads like "1024K"
    std::ifstream(cache / "size") >> kibibytes;
    if (found_level != level || type == "Instruction" || kibibytes <= 0) continue;
    const int cores =
        count_cpus(cache / "shared_cpu_map") / count_cpus(cpu / "topology/thread_siblings");
    return kibibytes * 1024 / std::max(cores, 1);
  }
}

int64_t cache_bytes_per_core(int level) {
  // Some virtual machines describe no caches at all. Few current cores have less than this.
  const int64_t assumed = level == 1 ? 32 << 10 : 512 << 10;
  const int64_t from_glibc = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
  return cache_bytes_per_core(level, "/sys/devices/system/cpu/cpu" + std::to_string(sched_getcpu()))
      .value_or(from_glibc > 0 ? from_glibc : assumed);
}

}  // namespace cubemm
