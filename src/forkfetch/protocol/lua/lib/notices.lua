-- uses: endings
-- A notice is a job that calls the on_finish hooks for one that has ended. It goes to the front of that one's lane.
local NOTICE = '{"class":"' .. $NOTICE_JOB .. '",%s"args":[%s,%s,"%s",%s],"queue":%s,"jid":"%s","retry":true,'
  .. '"created_at":%.6f,"enqueued_at":%.6f,"ended_job":'
local notices_made = 0

-- As a string, so that no search takes it for the job, and with no markup for Sidekiq's pages to show.
local function quoted(text)
  local written = cjson.encode((string.gsub(text, "<", "\\u003c")))
  return #written - #text < 524288 and written or cjson.encode(abridged(text, 0)) -- Or it might not be fetched.
end

-- `ending.heard` is a Heard of notices.py, from a caller that has the app. Else it goes by the job's name.
function notify(ending, outcome, text)
  local job = ending.name and ending.queue and { class = ending.name } or identify(text)
  local heard = type(job.class) == "string" and (ending.heard or call_if_right_type("HGET", $HEARD, job.class))
  local was_announced = outcome == "succeeded" or ending.calls_on_dead == true
  if heard == "all" or heard and not was_announced then
    local queue = ending.queue or type(job.queue) == "string" and job.queue or "default"
    notices_made = notices_made + 1
    local jid = string.sub(redis.sha1hex(ending.jid .. exact(now()) .. " " .. notices_made), 1, 24)
    local lane = lane_of(text)
    local head = string.format(NOTICE, lane and '"queue_lane":"' .. lane .. '",' or "", cjson.encode(job.class),
      cjson.encode(ending.jid), outcome, tostring(was_announced), cjson.encode(queue), jid, now(), now())
    push(queue, head .. quoted(text) .. "}", true)
  end
end
