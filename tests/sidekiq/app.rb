# The Ruby side of the tests: its jobs, and a way to use Sidekiq's web pages without a port.
require "json"
require "sidekiq"
require "sidekiq/api"

def note(event, value)
  line = JSON.generate({event: event, value: value, pid: Process.pid, time: Time.now.to_f})
  File.write("events", line + "\n", mode: "a")
end

module Mail
  class WelcomeJob
    include Sidekiq::Worker
    sidekiq_options queue: "ruby"

    def perform(*args)
      note("ruby ran", args)
    end
  end

  class BrokenJob
    include Sidekiq::Worker
    sidekiq_options queue: "ruby"

    def perform
      raise ArgumentError, "from Ruby"
    end
  end

  class OneShotJob < BrokenJob
    sidekiq_options retry: false
  end
end

module Billing
  # Python runs this one.
  class InvoiceJob
    include Sidekiq::Worker
    sidekiq_options queue: "default"
  end
end

Sidekiq.configure_server do
  Sidekiq.options[:poll_interval_average] = 0.1
end

class Browser
  def initialize
    require "rack/mock"
    require "sidekiq/web"
    @session = {}
  end

  def get(path)
    request("GET", path, {}, 200)
  end

  # Submit a form of the page at `path`.
  def press(path, fields)
    token = get(path)[/name='authenticity_token' value='([^']+)'/, 1]
    request("POST", path, fields.merge("authenticity_token" => token), 302)
  end

  # The detail page of an entry of schedule, retry or dead.
  def path_of(section, entry)
    "/#{section}/#{entry.score}-#{entry.jid}"
  end

  private

  def request(method, path, params, expected)
    response = Rack::MockRequest.new(Sidekiq::Web).request(method, path, :params => params, "rack.session" => @session)
    raise "#{method} #{path} gave #{response.status}" unless response.status == expected
    response.body.dup.force_encoding("UTF-8")
  end
end
