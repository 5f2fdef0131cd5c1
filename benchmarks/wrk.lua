-- Arguments: the method, a file with the body, the mark to replace, and a prefix for its values.

function init(args)
   local method, body_file, mark, prefix = unpack(args)
   local body = assert(io.open(body_file, "rb")):read("*a")
   wrk.method = method
   wrk.body = #body > 0 and body or nil

   -- Cut at the marks once: searching a large request each time would make wrk the slower side.
   local pieces, count = {}, 0
   for piece in (wrk.format() .. mark):gmatch("(.-)" .. mark) do
      table.insert(pieces, piece)
   end

   -- Without a request function, wrk sends one prepared request and runs no Lua while it measures.
   if #pieces > 1 then
      request = function()
         count = count + 1
         return table.concat(pieces, prefix .. count)
      end
   end
end

function done(summary)
   local errors = summary.errors
   print(string.format(
      '{"requests": %d, "microseconds": %d, "errors": '
         .. '{"connect": %d, "read": %d, "write": %d, "status": %d, "timeout": %d}}',
      summary.requests, summary.duration,
      errors.connect, errors.read, errors.write, errors.status, errors.timeout
   ))
end
