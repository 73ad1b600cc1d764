#include <mutex>
#include <vector>

#include "cuda/common/launch.cuh"
#include "cuda/common/result_length.cuh"

namespace detection_ops::cuda {
namespace {

// Pinning memory is slow, so words are reused. One page serves 64 calls at once.
class PinnedWords {
 public:
  int* take() {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (free_.empty()) {
      constexpr int kWords = 1024;
      constexpr int kWordsPerLine = 16;
      int* page = nullptr;
      check(
          cudaHostAlloc(&page, kWords * sizeof(int), cudaHostAllocPortable | cudaHostAllocMapped));
      for (int i = 0; i < kWords; i += kWordsPerLine) free_.push_back(page + i);
    }
    int* word = free_.back();
    free_.pop_back();
    return word;
  }

  void give_back(int* word) {
    const std::lock_guard<std::mutex> lock(mutex_);
    free_.push_back(word);
  }

 private:
  std::mutex mutex_;
  std::vector<int*> free_;
};

// Never destroyed, as another thread may be in a call while the process ends.
PinnedWords& pinned_words() {
  static auto* words = new PinnedWords;
  return *words;
}

}  // namespace

ResultLength::ResultLength(const char* op, const Context& context) : context_(context) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(context), &capture));
  if (capture != cudaStreamCaptureStatusNone) {
    throw std::runtime_error(std::string(op) +
                             " cannot be captured in a CUDA graph, as it waits to learn the length "
                             "of its result. multiclass_nms can.");
  }
  word_ = pinned_words().take();
}

ResultLength::~ResultLength() {
  // After an error, a kernel that writes the word may still be queued.
  if (!waited_) cudaStreamSynchronize(stream_of(context_));
  pinned_words().give_back(word_);
}

int ResultLength::wait() {
  check(cudaStreamSynchronize(stream_of(context_)));
  waited_ = true;
  return *word_;
}

}  // namespace detection_ops::cuda
