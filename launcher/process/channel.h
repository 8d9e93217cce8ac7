#pragma once

#include <optional>
#include <string>
#include <vector>

#include <google/protobuf/message.h>
#include "base/clock.h"
#include "base/local_files.h"

// How the launcher and its keepers talk: protobuf messages over TCP, or as lines of text.

namespace lockstep::launcher {

inline constexpr const char* kLoopbackAddress = "127.0.0.1";

/// A TCP connection that carries protobuf messages. Trouble is no error here: the channel closes.
class Channel {
 public:
  /// A closed one.
  Channel() = default;
  /// It closes if the peer takes none of what is sent for `patience`.
  Channel(FileDescriptor socket, Seconds patience);
  /// Throws a RuntimeError if nobody answers within `patience`.
  static Channel connect(const std::string& address, int port, Seconds patience);

  bool is_open() const { return static_cast<bool>(socket_); }
  int descriptor() const { return socket_.get(); }
  /// As numbers.
  std::string peer_address() const;

  void send(const google::protobuf::MessageLite& message);
  /// Never waits. Returns false unless a whole message has come.
  bool receive(google::protobuf::MessageLite& message);
  void close() { *this = {}; }

 private:
  FileDescriptor socket_;
  std::string received_;
};

/// Listens on a port that the system picks, so that jobs on one host never clash.
class Listener {
 public:
  enum class Reach { kThisHost, kAllHosts };

  explicit Listener(Reach reach);

  int descriptor() const { return socket_.get(); }
  int port() const;
  /// Never waits.
  std::optional<Channel> accept(Seconds patience) const;

 private:
  FileDescriptor socket_;
};

/// Returns once one of `descriptors` can be read, a signal comes, or `timeout` has passed. Negative
/// ones are left out.
void wait_for_input(const std::vector<int>& descriptors, Seconds timeout);

/// `message` as one line that TextFormat can parse, which a debug string is not from protobuf 30.
std::string to_line(const google::protobuf::Message& message);

/// 128 bits that nobody can guess, in hexadecimal.
std::string random_token();

}  // namespace lockstep::launcher
