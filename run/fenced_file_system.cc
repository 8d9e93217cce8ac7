#include "run/fenced_file_system.h"

#include "base/error.h"
#include "run/progress.h"

namespace lockstep {

class FencedFileSystem::File final : public WritableFile {
 public:
  File(const FencedFileSystem& fence, std::string path, std::unique_ptr<WritableFile> file)
      : fence_(fence), path_(std::move(path)), file_(std::move(file)) {}

  // In pieces, so that a long write shows progress.
  void append(std::string_view bytes) override {
    constexpr size_t kPiece = size_t{64} << 20;
    for (size_t begin = 0; begin < bytes.size(); begin += kPiece) {
      fence_.permit_change(path_);
      file_->append(bytes.substr(begin, kPiece));
    }
  }

  void sync() override {
    progress::note_work();
    file_->sync();
  }

  void close() override {
    progress::note_work();
    file_->close();
  }

 private:
  const FencedFileSystem& fence_;
  std::string path_;
  std::unique_ptr<WritableFile> file_;
};

template <class Call>
auto FencedFileSystem::explained(const Call& call) const {
  progress::note_work();
  try {
    return call();
  } catch (const RuntimeError&) {
    if (pin_.is_lost()) pin_.report_loss();
    throw;
  }
}

std::string FencedFileSystem::read(const std::string& path) {
  return explained([&] { return files_.read(path); });
}

std::vector<std::string> FencedFileSystem::list(const std::string& directory) {
  return explained([&] { return files_.list(directory); });
}

std::unique_ptr<WritableFile> FencedFileSystem::open(const std::string& path, Mode mode) {
  permit_change(path);
  return std::make_unique<File>(*this, path, explained([&] { return files_.open(path, mode); }));
}

void FencedFileSystem::make_directory(const std::string& path) {
  permit_change(path);
  explained([&] { files_.make_directory(path); });
}

void FencedFileSystem::rename(const std::string& from, const std::string& to) {
  permit_change(to);
  explained([&] { files_.rename(from, to); });
}

bool FencedFileSystem::remove(const std::string& path) {
  permit_change(path);
  return explained([&] { return files_.remove(path); });
}

void FencedFileSystem::sync_directory(const std::string& path) {
  explained([&] { files_.sync_directory(path); });
}

uint64_t FencedFileSystem::size(const std::string& path) {
  return explained([&] { return files_.size(path); });
}

std::string FencedFileSystem::read_from(const std::string& path, uint64_t offset) {
  return explained([&] { return files_.read_from(path, offset); });
}

void FencedFileSystem::truncate(const std::string& path, uint64_t size) {
  permit_change(path);
  explained([&] { files_.truncate(path, size); });
}

void FencedFileSystem::permit_change(const std::string& path) const {
  const AttemptId latest = explained([&] { return run_.latest_attempt(files_); });
  if (pin_.is_lost()) pin_.report_loss();
  if (latest == attempt_) return;
  // Within one run, numbers only rise. So this directory was emptied, and may hold another.
  if (std::abs(latest.number) <= attempt_.number && latest.token != attempt_.token)
    pin_.report_loss();
  throw RuntimeError("attempt {} is over, and may no longer change {}", attempt_.number, path);
}

}  // namespace lockstep
