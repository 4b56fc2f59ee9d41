# Makes one call to containerd's CRI service: gRPC over its named pipe.
#
# No program at hand will do. ctr ignores the logins in config.toml and takes a password only from its
# command line or a console, and crictl is not part of a containerd release.
#
# Messages are strings with one character for each byte.

$Latin1 = [Text.Encoding]::GetEncoding(28591)

function New-Field($Number, $Bytes) {
    $head = [string][char]($Number * 8 + 2)
    for ($n = $Bytes.Length; $n -gt 127; $n = $n -shr 7) { $head += [char]($n % 128 + 128) }
    $head + [char]$n + $Bytes
}

function New-TextField($Number, $Text) { New-Field $Number $Latin1.GetString([Text.Encoding]::UTF8.GetBytes("$Text")) }

function New-Number($Value, $Width) { -join @(for ($i = $Width - 1; $i -ge 0; $i--) { [char](($Value -shr (8 * $i)) -band 255) }) }

function New-Frame($Type, $Flags, $Stream, $Bytes) { (New-Number $Bytes.Length 3) + [char]$Type + [char]$Flags + (New-Number $Stream 4) + $Bytes }

function New-Call($Method, $Message) {
    $headers = ''
    foreach ($pair in ':method POST', ':scheme http', ":path /runtime.v1.$Method", ':authority localhost', 'content-type application/grpc', 'te trailers') {
        $headers += [char]0
        foreach ($word in $pair -split ' ') { $headers += [string][char]$word.Length + $word }
    }
    # The preface, empty SETTINGS, HEADERS, DATA in pieces of the least size that a server must accept, and the end.
    $call = "PRI * HTTP/2.0`r`n`r`nSM`r`n`r`n" + (New-Frame 4 0 0 '') + (New-Frame 1 4 1 $headers)
    foreach ($m in [regex]::Matches("`0$(New-Number $Message.Length 4)$Message", '(?s).{1,16384}')) { $call += New-Frame 0 0 1 $m.Value }
    $call + (New-Frame 0 1 1 '')
}

function Read-Bytes($Pipe, $Count, $Seconds) {
    $bytes = [byte[]]::new($Count)
    for ($at = 0; $at -lt $Count; $at += $read.Result) {
        $read = $Pipe.ReadAsync($bytes, $at, $Count - $at)
        if (!$read.Wait($Seconds * 1000)) { throw "containerd did not answer within $Seconds seconds" }
        if (!$read.Result) { throw 'containerd closed the connection' }
    }
    , $bytes
}

function Read-HpackNumber($Stream, $First, $Mask) {
    $value = $First -band $Mask
    for ($shift, $more = 0, ($value -eq $Mask); $more; $shift += 7) {
        $next = $Stream.ReadByte()
        $value += ($next -band 127) -shl $shift
        $more = $next -gt 127
    }
    $value
}

# HPACK's Huffman code (RFC 7541) is canonical, so the lengths of its codes define it. These are for NUL
# and for printable ASCII, which is all that gRPC sends, with a for one bit, b for two, and so on.
function Get-HuffmanCodes {
    $lengths = 'mfjjlmfhkjjhkhfffeeefffffffghofljmfgggggggggggggggggggggghghmsmnfoefefefffeggfffefgfeefgggggoknm'
    $codes, $code = @{}, 1
    foreach ($length in 1..19) {
        $code *= 2
        for ($i = 0; $i -lt $lengths.Length; $i++) { if ([int]$lengths[$i] -eq 96 + $length) { $codes[$code++] = [char]($i + 31) } }
    }
    $codes
}

function Read-HpackString($Stream, $Codes) {
    $first = $Stream.ReadByte()
    $bytes = Read-Bytes $Stream (Read-HpackNumber $Stream $first 127) 1
    if ($first -lt 128) { return $Latin1.GetString($bytes) }
    $text, $code = '', 1
    foreach ($byte in $bytes) {
        foreach ($bit in 7..0) {
            $code = $code * 2 + (([int]$byte -shr $bit) -band 1)
            if ($Codes.Contains($code)) { $text, $code = ($text + $Codes[$code]), 1 }
        }
    }
    $text
}

# The connection is new, so the name grpc-message is spelled out and the tables of indexes are not needed.
function Read-GrpcMessage($Block) {
    $stream, $codes = [IO.MemoryStream]::new($Block), (Get-HuffmanCodes)
    while (($first = $stream.ReadByte()) -ge 0) {
        $mask = if ($first -ge 128) { 127 } elseif ($first -ge 64) { 63 } elseif ($first -ge 32) { 31 } else { 15 }
        $index = Read-HpackNumber $stream $first $mask
        if ($mask -eq 127 -or $mask -eq 31) { continue }
        $name = if (!$index) { Read-HpackString $stream $codes }
        $value = Read-HpackString $stream $codes
        if ($name -eq 'grpc-message') { return [uri]::UnescapeDataString($value) }
    }
    'containerd refused the call'
}

# Returns the length of the answer, which tells the installer all that it needs, or throws containerd's message.
function Invoke-Cri($Method, $Message, $Seconds) {
    $address = @($Run.Containerd.Address, $Run.Address, 'containerd-containerd' | Where-Object { $_ })[0]
    $pipe = [IO.Pipes.NamedPipeClientStream]::new('.', ($address -replace '^[\\/]{2}\.[\\/]pipe[\\/]'), 'InOut', 'Asynchronous')
    try {
        try { $pipe.Connect(1000) } catch { throw "containerd does not listen on $address" }
        $call = $Latin1.GetBytes((New-Call $Method $Message))
        # The pipe has no buffer and the server speaks first, so waiting for this write would deadlock.
        $null = $pipe.WriteAsync($call, 0, $call.Length)
        for ($received = 0; ; ) {
            $head = Read-Bytes $pipe 9 $Seconds
            $body = Read-Bytes $pipe ($head[0] * 65536 + $head[1] * 256 + $head[2]) $Seconds
            if ($head[3] -eq 0) { $received += $body.Length }
            if ($head[3] -eq 3) { throw 'containerd cancelled the call' }
            # HEADERS that end the stream. A call that failed has had no DATA, not even a message's five-byte prefix.
            if ($head[3] -eq 1 -and $head[4] -band 1) {
                if ($received) { return $received - 5 }
                throw (Read-GrpcMessage $body)
            }
        }
    }
    finally { $pipe.Dispose() }
}
