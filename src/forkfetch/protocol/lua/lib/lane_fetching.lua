-- uses: lanes
-- Move up to `most` jobs to `list`, from the queue's lanes in turn, and add them to `jobs`. It stops after the job that
-- takes it to `most_bytes`, and before one that `fits`, if that is given, refuses.
local function fetch_in_turn(queue, list, jobs, most, most_bytes, fits)
  local turns, plain, taken, emptied = $TURNS .. queue, $QUEUE .. queue, 0, {}
  if (call_if_right_type("LLEN", plain) or 0) > 0 then
    join_plain_lane(turns)
  end
  take_turns(turns, most, function(lane)
    if most_bytes <= 0 then
      return nil
    end
    local key = lane == $PLAIN_LANE and plain or $LANE .. lane .. ":" .. queue
    local job = call_if_right_type("LMOVE", key, list, "RIGHT", "LEFT")
    if job and fits and not fits(job) then
      call("LMOVE", list, key, "LEFT", "RIGHT")
      return nil
    end
    local size = job and call_on_sound_key("LLEN", key) or 0
    if job then
      jobs[#jobs + 1], most_bytes = job, most_bytes - #job
    end
    if key ~= plain then
      taken = taken + (job and 1 or 0)
      rank_lane(queue, lane, size, job and -1 or -SIZE_STEP) -- With no job, something else has emptied it.
    end
    if size == 0 then
      emptied[#emptied + 1] = lane
    end
    return size > 0
  end)
  if not jobs[1] and call("EXISTS", turns) == 0 then -- Something else has deleted it.
    emptied[1] = $PLAIN_LANE
  end
  count_taken(queue, taken, emptied)
end
