// Zeroes stretches of memory on all the threads.
#pragma once

#include <cstring>
#include <vector>

#include "cpu/common/threads.h"
#include "cpu/common/tuning.h"

namespace detection_ops::cpu {

class Clearing {
 public:
  void add(void* data, int64_t bytes) {
    char* const first = static_cast<char*>(data);
    total_ += bytes;
    if (!stretches_.empty() && stretches_.back().first + stretches_.back().bytes == first) {
      stretches_.back().bytes += bytes;
    } else {
      stretches_.push_back({first, bytes});
    }
  }

  // Pieces are as long as sharing allows, since memset takes a while to reach its full speed.
  void run() const {
    const int64_t longest =
        clamped(ceil_div(total_, thread_count()), tuning::kClearedPerTask, tuning::kHugePage);
    std::vector<Stretch> pieces;
    for (const auto& [first, bytes] : stretches_) {
      for (int64_t done = 0; done < bytes; done += longest) {
        pieces.push_back({first + done, lesser(longest, bytes - done)});
      }
    }
    for_each_task(static_cast<int64_t>(pieces.size()),
                  [&](int64_t i) { std::memset(pieces[i].first, 0, pieces[i].bytes); });
  }

 private:
  struct Stretch {
    char* first;
    int64_t bytes;
  };

  std::vector<Stretch> stretches_;
  int64_t total_ = 0;
};

}  // namespace detection_ops::cpu
