# Sidekiq's jobs, which mirror work.py. Run as a script, it takes the place of producer.py.
require "fiddle"
require "json"
require "sidekiq"

FOLDER = ENV.fetch("BENCH_FOLDER")
REDIS = {url: ENV.fetch("BENCH_REDIS_URL")}
Sidekiq.configure_client { |config| config.redis = REDIS }
Sidekiq.configure_server do |config|
  config.redis = REDIS
  config.logger.level = Logger::WARN
end
# Some pairs of Sidekiq 6 and redis-rb 4 would print a warning for every job.
Redis.silence_deprecations = true if defined?(Redis) && Redis.respond_to?(:silence_deprecations=)
Redis.sadd_returns_boolean = false if defined?(Redis) && Redis.respond_to?(:sadd_returns_boolean=)

def monotonic = Process.clock_gettime(Process::CLOCK_MONOTONIC)

# Mapped, as in Python: a write to the file would cost every job a system call and a thread switch.
class Stamps
  include Fiddle
  READ_WRITE = 3
  SHARED = 1
  MMAP = Function.new(
    Handle::DEFAULT["mmap"], [TYPE_VOIDP, TYPE_SIZE_T, TYPE_INT, TYPE_INT, TYPE_INT, TYPE_LONG], TYPE_VOIDP
  )

  def initialize(name)
    @cells = File.open(File.join(FOLDER, name), "r+b") do |file|
      MMAP.call(nil, file.size, READ_WRITE, SHARED, file.fileno, 0)
    end
  end

  def stamp(n)
    @cells[n * 8, 8] = [monotonic].pack("d")
  end
end

RAN = Stamps.new("ran")

class Noop
  include Sidekiq::Worker

  def perform(n) = RAN.stamp(n)
end

class HoldUntilReleased
  include Sidekiq::Worker

  def perform(n)
    RAN.stamp(n)
    sleep 0.05 until File.exist?(File.join(FOLDER, "released"))
  end
end

if $PROGRAM_NAME == __FILE__
  job = {"noop" => Noop, "hold" => HoldUntilReleased}.fetch(ARGV[1])
  first, count, gap = Integer(ARGV[2]), Integer(ARGV[3]), Float(ARGV[4])
  sent = Stamps.new("sent") if gap > 0
  started = second_at = due = monotonic
  (first...first + count).each do |n|
    if sent
      due += gap * rand(0.5..1.5)
      sleep [0, due - monotonic].max
      sent.stamp(n)
    end
    job.perform_async(n)
    second_at = monotonic if n == first
  end
  ended = monotonic
  peak_kib = File.read("/proc/self/status")[/VmHWM:\s*(\d+)/, 1].to_i
  puts JSON.generate(seconds: ended - started, seconds_after_first: ended - second_at, peak_kib: peak_kib)
end
