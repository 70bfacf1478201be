#include "cubemm/core/buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "cubemm/core/math.hpp"

namespace cubemm {

namespace {
constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;
}  // namespace

Buffer::Buffer(int64_t bytes) : size_(bytes) {
  const int64_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  const int64_t allocated = round_up(std::max<int64_t>(bytes, 1), alignment);
  data_.reset(static_cast<uint8_t*>(std::aligned_alloc(alignment, allocated)));
  if (!data_) throw std::bad_alloc();
  advise_huge_pages(data(), bytes);
}

void advise_huge_pages(void* memory, int64_t bytes) {
  auto space = static_cast<size_t>(bytes);
  if (std::align(kHugePage, kHugePage, memory, space) != nullptr) {
    madvise(memory, space / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace cubemm
