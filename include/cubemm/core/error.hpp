#pragma once

#include <sstream>
#include <stdexcept>

namespace cubemm {

/// A wrong shape, offset or value. Thrown before anything is written.
class ValueError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A wrong element type. Thrown before anything is written.
class TypeError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

template <class Error = ValueError, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

/// Runs `check`, and says in any error that it throws which group was at fault.
template <class Check>
void in_group(size_t group, const Check& check) {
  try {
    check();
  } catch (const TypeError& error) {
    fail<TypeError>("group ", group, ": ", error.what());
  } catch (const ValueError& error) {
    fail("group ", group, ": ", error.what());
  }
}

}  // namespace cubemm
