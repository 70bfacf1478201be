#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

namespace cubemm {

/// Uninitialised memory, aligned to a cache line. Large buffers sit on huge pages.
class Buffer {
 public:
  Buffer() = default;
  /// Throws std::bad_alloc.
  explicit Buffer(int64_t bytes);

  uint8_t* data() const { return data_.get(); }
  int64_t size() const { return data_ ? size_ : 0; }

  /// At least `bytes` of memory. Growing discards the contents.
  uint8_t* reserve(int64_t bytes) {
    if (bytes > size()) *this = Buffer(bytes);
    return data();
  }

 private:
  struct Free {
    void operator()(uint8_t* memory) const { std::free(memory); }
  };
  std::unique_ptr<uint8_t, Free> data_;
  int64_t size_ = 0;
};

/// Asks for huge pages under fresh memory, which makes its first write several times faster.
void advise_huge_pages(void* memory, int64_t bytes);

}  // namespace cubemm
